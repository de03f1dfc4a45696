#include "backends/cpu/program/loop.h"

#include "backends/cpu/movement/strided_copy.h"
#include "backends/cpu/program/blame.h"
#include "backends/cpu/program/charged_tensor.h"
#include "base/text.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline::cpu {
namespace {

// A Loop's inputs, and its body's, start with a count and a condition.
constexpr size_t kFirstState = 2;
constexpr int kScanWithoutBatchSince = 9;

/// Gathers what each trip gives for one output, along a new first axis.
class Stack {
 public:
  /// It makes room for `expected` rows at once, and for more as they come.
  Stack(const Graph& body, size_t output, int64_t expected, const std::shared_ptr<MemoryBudget>& budget)
      : body_(body), output_(output), expected_(expected), budget_(budget) {}

  void push(const Tensor& row) {
    if (count_ == 0) row_sizes_ = row.shape();
    if (row.shape() != row_sizes_)
      fail("its body gives '{}' as [{}] on one trip, and as [{}] on another",
           body_.output_ports()[output_].name, join(row_sizes_), join(row.shape()));
    if (count_ == 0 || count_ == rows_.shape()[0]) resize(std::max({2 * count_, expected_, int64_t{1}}));
    std::ranges::copy(row.bytes(), rows_.mutable_bytes().data() + count_++ * row.byte_size());
  }

  Tensor finish() {
    if (count_ == 0) row_sizes_ = sizes_without_trips();
    if (count_ == 0 || count_ < rows_.shape()[0]) resize(count_);
    return std::move(rows_);
  }

 private:
  void resize(int64_t capacity) {
    Sizes sizes = row_sizes_;
    sizes.insert(sizes.begin(), capacity);
    Tensor resized = charged_tensor(body_.outputs()[output_]->dtype, sizes, budget_);
    std::copy_n(rows_.bytes().data(), byte_count(resized.dtype(), count_ * element_count(row_sizes_)),
                resized.mutable_bytes().data());
    rows_ = std::move(resized);
  }

  /// As in ONNX Runtime, a size that only a trip would have told is 0.
  Sizes sizes_without_trips() const {
    const Type& inferred = *body_.outputs()[output_];
    const Type& declared = body_.output_ports()[output_].declared;
    const Type& type = declared.shape && declared.rank() != inferred.rank() ? declared : inferred;
    Sizes sizes;
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Dim& dim = type.dim(axis).is_constant() || !declared.shape ? type.dim(axis) : declared.dim(axis);
      sizes.push_back(dim.is_constant() ? dim.value() : 0);
    }
    return sizes;
  }

  const Graph& body_;
  size_t output_;
  int64_t expected_;
  const std::shared_ptr<MemoryBudget>& budget_;
  Sizes row_sizes_;
  Tensor rows_;
  int64_t count_ = 0;
};

/// The results of a body that are carried, and those after them that are stacked.
class Results {
 public:
  Results(std::vector<Tensor> initial, const Graph& body, int64_t expected_trips, Device& device)
      : states(std::move(initial)) {
    for (size_t output = states.size(); output < body.outputs().size(); ++output)
      stacks_.emplace_back(body, output, expected_trips, device.budget());
  }

  void take(std::vector<Tensor> results) {
    for (size_t index = 0; index < stacks_.size(); ++index)
      stacks_[index].push(results[states.size() + index]);
    results.resize(states.size());
    states = std::move(results);
  }

  std::vector<Tensor> finish() {
    for (Stack& stack : stacks_) states.push_back(stack.finish());
    return std::move(states);
  }

  std::vector<Tensor> states;

 private:
  std::vector<Stack> stacks_;
};

/// Some bodies declare their counter and their condition as lists of one.
Sizes scalar_sizes(const Port& port) { return port.declared.rank() == 1 ? Sizes{1} : Sizes(); }

/// Moves axis `from` to the place `to`, and reverses it if asked.
Tensor move_axis(const Tensor& tensor, int64_t from, int64_t to, bool reverses, Device& device) {
  if (from == to && !reverses) return tensor;
  Ints order = axes_between(0, std::ssize(tensor.shape()));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  const Sizes sizes = permuted(tensor.shape(), order);
  StridedLayout source{permuted(dense_strides(tensor.shape()), order)};
  if (reverses) {
    source.offset = (sizes[to] - 1) * source.strides[to];
    source.strides[to] *= -1;
  }
  Tensor moved = charged_tensor(tensor.dtype(), sizes, device.budget());
  if (moved.size() > 0) {
    StridedCopy(sizes, source, {dense_strides(sizes)}, element_size(tensor.dtype()))
        .run(tensor.bytes().data(), moved.mutable_bytes().data(), device.pool());
  }
  return moved;
}

Tensor row_of(const std::shared_ptr<const Tensor>& rows, int64_t row) {
  const size_t length = rows->byte_size() / rows->shape()[0];
  return Tensor::view(rows->dtype(), {rows->shape().begin() + 1, rows->shape().end()},
                      rows->bytes().data() + row * length, rows);
}

/// An entry of one of a Scan's lists of axes and directions.
int64_t listed(const Node& node, std::string_view attribute, size_t index) {
  const auto* list = node.attributes.find<Ints>(attribute);
  if (list && index >= list->size()) fail("its {} has too few entries", attribute);
  return list ? (*list)[index] : 0;
}

}  // namespace

bool Loop::accepts(const Node& node) {
  const Graph& body = *node.subgraph("body");
  const std::vector<Value*> parameters = body.inputs();
  const bool is_scan = node.is("Scan");
  const int64_t scanned = node.attributes.integer("num_scan_inputs", 0);
  if (is_scan &&
      (node.version < kScanWithoutBatchSince || parameters.size() != node.inputs().size() || scanned < 1 ||
       scanned > std::ssize(parameters) || parameters.size() - scanned > node.output_count()))
    return false;
  if (!is_scan && (parameters[0]->dtype != DType::Int64 || parameters[1]->dtype != DType::Bool ||
                   body.outputs()[0]->dtype != DType::Bool || node.inputs().size() < kFirstState))
    return false;
  // Kernels trust the types that the body was loaded with.
  for (size_t slot = is_scan ? 0 : kFirstState; slot < parameters.size(); ++slot) {
    if (!node.input(slot) || node.input(slot)->dtype != parameters[slot]->dtype) return false;
    const bool is_carried = slot < parameters.size() - scanned;
    if (is_carried && body.outputs()[is_scan ? slot : slot - 1]->dtype != parameters[slot]->dtype)
      return false;
  }
  const auto is_plain = [](const Value* value) { return is_byte_sized(value->dtype); };
  return std::ranges::all_of(parameters, is_plain) && std::ranges::all_of(body.outputs(), is_plain);
}

Loop::Loop(const Node& node, const WeightStore& store, ThreadPool& pool)
    : node_(node), graph_(*node.subgraph("body")), body_(graph_, store, pool) {}

std::vector<Tensor> Loop::run(std::span<const Tensor> inputs, SpecializationCache& cache) {
  const std::span<const Tensor> own = inputs.first(node_.inputs().size());
  const std::span<const Tensor> captured = inputs.subspan(own.size());
  return node_.is("Scan") ? scan(own, captured, cache) : repeat(own, captured, cache);
}

// As in ONNX Runtime and ONNX's reference, the body can end a loop that was given no condition.
std::vector<Tensor> Loop::repeat(std::span<const Tensor> inputs, std::span<const Tensor> captured,
                                 SpecializationCache& cache) {
  if (inputs[0] && inputs[0].size() != 1) fail("its trip count has {} elements, not one", inputs[0].size());
  const int64_t trips = inputs[0] ? inputs[0].data<int64_t>().front() : INT64_MAX;
  const Value* goes_on = graph_.outputs()[0];
  const bool runs_all = inputs[0] && (goes_on == graph_.inputs()[1] || single_number(goes_on->tensor) == 1.0);
  // The condition is carried like any state.
  std::vector<Tensor> initial(inputs.begin() + 1, inputs.end());
  initial[0] = Tensor::of<bool>(scalar_sizes(graph_.input_ports()[1]), {!inputs[1] || is_true(inputs[1])});
  Results results(std::move(initial), graph_, runs_all ? trips : 0, cache.device());
  const Sizes counter_sizes = scalar_sizes(graph_.input_ports()[0]);
  for (int64_t trip = 0; trip < trips && is_true(results.states[0]); ++trip) {
    std::vector<Tensor> arguments;
    arguments.reserve(inputs.size() + captured.size());
    arguments.emplace_back(DType::Int64, counter_sizes).mutable_data<int64_t>().front() = trip;
    std::ranges::move(results.states, std::back_inserter(arguments));
    std::ranges::copy(captured, std::back_inserter(arguments));
    results.take(body_.run(std::move(arguments), cache));
  }
  std::vector<Tensor> outputs = results.finish();
  outputs.erase(outputs.begin());
  return outputs;
}

std::vector<Tensor> Loop::scan(std::span<const Tensor> inputs, std::span<const Tensor> captured,
                               SpecializationCache& cache) {
  const size_t states = inputs.size() - node_.attributes.integer("num_scan_inputs", 0);
  std::vector<std::shared_ptr<const Tensor>> scanned;
  for (const Tensor& input : inputs.subspan(states)) {
    const int64_t axis =
        resolve_axis(listed(node_, "scan_input_axes", scanned.size()), std::ssize(input.shape()));
    if (!scanned.empty() && input.shape()[axis] != scanned[0]->shape()[0])
      fail("it scans inputs of lengths {} and {}", scanned[0]->shape()[0], input.shape()[axis]);
    const bool reverses = listed(node_, "scan_input_directions", scanned.size()) != 0;
    scanned.push_back(std::make_shared<Tensor>(move_axis(input, axis, 0, reverses, cache.device())));
  }
  const int64_t trips = scanned[0]->shape()[0];
  Results results({inputs.begin(), inputs.begin() + states}, graph_, trips, cache.device());
  for (int64_t trip = 0; trip < trips; ++trip) {
    std::vector<Tensor> arguments;
    arguments.reserve(inputs.size() + captured.size());
    std::ranges::move(results.states, std::back_inserter(arguments));
    for (const auto& rows : scanned) arguments.push_back(row_of(rows, trip));
    std::ranges::copy(captured, std::back_inserter(arguments));
    results.take(body_.run(std::move(arguments), cache));
  }
  std::vector<Tensor> outputs = results.finish();
  for (size_t index = 0; Tensor& rows : std::span(outputs).subspan(states)) {
    const int64_t axis = resolve_axis(listed(node_, "scan_output_axes", index), std::ssize(rows.shape()));
    rows = move_axis(rows, 0, axis, listed(node_, "scan_output_directions", index++) != 0, cache.device());
  }
  return outputs;
}

}  // namespace skewline::cpu
