#include "quantize/requests.h"

#include <fcntl.h>

#include <cmath>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/arrays/array_streams.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/caches.h"

namespace skewline::quantizer {
namespace {

/// Stands before the elements of each input in the file.
struct Header {
  /// Undefined for an optional that holds nothing.
  int64_t dtype = 0;
  int64_t rank = 0;
  std::array<int64_t, limits::kRank> sizes{};
};

void check_input(const Datum& input, const std::string& name) {
  if (input.kind() == Datum::Kind::None) return;
  if (input.kind() != Datum::Kind::Tensor || input.tensor().dtype() == DType::String)
    fail<InputError>("input '{}' is {}, but calibration takes only tensors of numbers", name,
                     describe(input));
  if (!is_float(input.tensor().dtype())) return;
  const std::vector<double> numbers = numbers_of(input.tensor()).value();
  if (!std::ranges::all_of(numbers, [](double x) { return std::isfinite(x); }))
    fail<InputError>("input '{}' holds a value that is not finite", name);
}

/// A decoder's calibration starts from nothing, so its empty caches may be left out. Their batch is that of
/// the first input, and the width of a head may be known only from the output that continues the cache.
void add_empty_caches(Feed& feed, const Graph& graph, const NamedSizes& forced) {
  const auto first = feed.find(graph.input_ports().empty() ? "" : graph.input_ports().front().name);
  if (first == feed.end() || first->second.kind() != Datum::Kind::Tensor ||
      first->second.tensor().shape().empty())
    return;
  for (const Port& port : graph.input_ports()) {
    if (!starts_empty(port.name, port.declared) || feed.contains(port.name)) continue;
    Sizes shape{first->second.tensor().shape()[0], -1, 0, -1};
    for (const int axis : {1, 3}) {
      const Dim& size = port.declared.dim(axis);
      if (size.is_constant()) shape[axis] = size.value();
      if (size.name() && forced.contains(*size.name())) shape[axis] = forced.at(*size.name());
    }
    if (std::ranges::min(shape) >= 0) feed[port.name] = Tensor(port.declared.dtype, shape);
  }
}

/// A file of arrays, a request at a time.
class ArrayRequests {
 public:
  ArrayRequests(const std::filesystem::path& path, const Signature& signature) : arrays_(open_arrays(path)) {
    if (arrays_.empty()) fail<InputError>("it holds no array");
    std::vector<Type> types;
    for (const ArrayReader& array : arrays_) {
      const auto port = std::ranges::find_if(signature.ports(), [&](const Port& input) {
        return array.name().empty() ? !input.fallback : input.name == array.name();
      });
      const bool is_known = port != signature.ports().end();
      names_.push_back(is_known ? port->name : array.name());
      types.push_back(is_known ? port->declared : Type());
    }
    choose_division(types);
  }

  std::optional<Feed> next() {
    if (left_-- == 0) return std::nullopt;
    Feed feed;
    for (size_t index = 0; index < arrays_.size(); ++index) feed[names_[index]] = take(arrays_[index]);
    return feed;
  }

 private:
  enum class Division : uint8_t { OneRequest, Stack, Examples };

  /// Arrays with one more axis than the inputs are a stack of requests. Otherwise their first axis counts
  /// examples, if the inputs agree on a batch that divides it.
  void choose_division(const std::vector<Type>& types) {
    const auto leading = [](const ArrayReader& array) {
      return array.shape().empty() ? -1 : array.shape()[0];
    };
    const auto batch_of = [](const Type& type) {
      return type.rank() > 0 && type.dim(0).is_constant() ? type.dim(0).value() : 1;
    };
    const int64_t rows = leading(arrays_.front());
    batch_ = batch_of(types.front());
    bool is_stack = false;
    bool has_examples = rows >= 0 && batch_ > 0 && rows % batch_ == 0;
    for (size_t index = 0; index < arrays_.size(); ++index) {
      is_stack |= types[index].shape && std::ssize(arrays_[index].shape()) == types[index].rank() + 1;
      has_examples &= leading(arrays_[index]) == rows && batch_of(types[index]) == batch_;
    }
    for (size_t index = 0; is_stack && index < arrays_.size(); ++index) {
      if (leading(arrays_[index]) < 0)
        fail<InputError>("'{}' has no axis that counts requests", names_[index]);
      if (leading(arrays_[index]) != rows)
        fail<InputError>("'{}' holds {} requests, but '{}' holds {}", names_.front(), rows, names_[index],
                         leading(arrays_[index]));
    }
    division_ = is_stack ? Division::Stack : has_examples ? Division::Examples : Division::OneRequest;
    left_ = is_stack ? rows : has_examples ? rows / batch_ : 1;
  }

  Tensor take(ArrayReader& array) const {
    if (division_ == Division::OneRequest) return array.whole();
    Tensor row = array.next_row();
    if (division_ == Division::Stack || row.dtype() == DType::String) return row;
    Sizes shape = array.shape();
    shape[0] = batch_;
    Tensor examples(row.dtype(), shape);
    for (int64_t index = 0; index < batch_; ++index) {
      if (index > 0) row = array.next_row();
      std::ranges::copy(row.bytes(), examples.mutable_bytes().data() + index * row.byte_size());
    }
    return examples;
  }

  std::vector<ArrayReader> arrays_;
  std::vector<std::string> names_;
  Division division_ = Division::OneRequest;
  int64_t batch_ = 1;
  int64_t left_ = 0;
};

}  // namespace

Requests::Requests(const QuantizeOptions& options, const Graph& graph, const std::filesystem::path& output)
    : on_progress_(options.on_progress), output_(output), inputs_(graph.input_ports().size()) {
  std::string name = output.parent_path() / ".skewline-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) file_.reset(fdopen(descriptor, "w+b"));
  if (!file_) fail("cannot write {}: {}", output.string(), last_system_error());
  unlink(name.c_str());

  if (const auto* next = std::get_if<QuantizeOptions::NextRequest>(&options.data)) append_all(*next, graph);
  if (const auto* path = std::get_if<std::filesystem::path>(&options.data)) {
    try {
      ArrayRequests arrays(*path, Signature(graph));
      append_all([&](const auto&) { return arrays.next(); }, graph);
    } catch (const InputError& error) {
      fail<InputError>("{}: {}", path->string(), error.what());
    }
  }
}

void Requests::append_all(const QuantizeOptions::NextRequest& next, const Graph& graph) {
  const Signature signature(graph);
  const NamedSizes forced = forced_sizes(graph);
  for (std::optional<Feed> feed; (feed = next(signature.inputs())); ++count_) {
    try {
      for (const auto& [name, input] : *feed) check_input(input, name);
      add_empty_caches(*feed, graph, forced);
      for (const Datum& input : signature.bind(*feed)) append(input);
    } catch (const InputError& error) {
      fail<InputError>("calibration request {}: {}", count_, error.what());
    }
  }
  if (count_ == 0) fail<InputError>("the calibration data holds no request");
}

void Requests::append(const Datum& input) {
  const Tensor tensor = input.kind() == Datum::Kind::None ? Tensor() : input.tensor();
  Header header{static_cast<int64_t>(tensor.dtype()), std::ssize(tensor.shape())};
  std::ranges::copy(tensor.shape(), header.sizes.begin());
  const std::span<const std::byte> bytes = tensor.bytes();
  if (std::fwrite(&header, sizeof(header), 1, file_.get()) != 1 ||
      (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) ||
      std::fflush(file_.get()) != 0)
    fail("cannot keep the calibration data beside {}: {}", output_.string(), last_system_error());
}

Datum Requests::read() const {
  const auto fill = [&](void* to, size_t size) {
    if (size > 0 && std::fread(to, size, 1, file_.get()) != 1)
      fail("cannot read the calibration data back: {}", last_system_error());
  };
  Header header;
  fill(&header, sizeof(header));
  if (header.dtype == 0) return {};
  Tensor tensor(static_cast<DType>(header.dtype), {header.sizes.begin(), header.sizes.begin() + header.rank});
  fill(tensor.mutable_bytes().data(), tensor.byte_size());
  return tensor;
}

void Requests::for_each(std::string_view activity, int64_t count,
                        FunctionRef<void(const std::vector<Datum>&)> visit) const {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0)
    fail("cannot read the calibration data back: {}", last_system_error());
  for (int64_t request = 0; request < count; ++request) {
    if (on_progress_ && !activity.empty()) on_progress_(activity, request, count);
    std::vector<Datum> inputs(inputs_);
    for (Datum& input : inputs) input = read();
    try {
      visit(inputs);
    } catch (const Error& error) {
      fail<InputError>("calibration request {}: {}", request, error.what());
    }
  }
}

}  // namespace skewline::quantizer
