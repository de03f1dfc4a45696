#include "base/text.h"
#include "cli/command.h"
#include "formats/npy.h"
#include "ir/facts.h"
#include "ir/tensor_storage.h"

namespace skewline::cli {
namespace {

struct RunFlags {
  std::string model;
  std::string input;
  std::string output;
  bool stream = false;
  SessionFlags session;
};

const Tensor& as_array(const Datum& result, const ValueInfo& output) {
  if (result.kind() != Datum::Kind::Tensor)
    fail("output '{}' is a {}, which a .npz file cannot hold; use the Python package", output.name,
         output.type);
  return result.tensor();
}

int64_t count_requests(const Feed& arrays) {
  if (arrays.empty()) fail("--stream needs at least one input array, whose first axis counts the requests");
  const auto length = [](const Feed::value_type& entry) {
    if (entry.second.tensor().shape().empty())
      fail("with --stream, '{}' needs a first axis that counts the requests", entry.first);
    return entry.second.tensor().shape().front();
  };
  const auto& first = *arrays.begin();
  for (const auto& entry : arrays) {
    if (length(entry) != length(first))
      fail("'{}' holds {} requests, but '{}' holds {}", first.first, length(first), entry.first,
           length(entry));
  }
  return length(first);
}

Tensor row_of(const Tensor& stack, int64_t index) {
  const Sizes shape(stack.shape().begin() + 1, stack.shape().end());
  const int64_t count = element_count(shape);
  if (stack.dtype() != DType::String)
    return Tensor::view(stack.dtype(), shape,
                        stack.bytes().data() + byte_count(stack.dtype(), index * count));
  return Tensor::of_strings(
      shape, {stack.strings().begin() + index * count, stack.strings().begin() + (index + 1) * count});
}

/// One output of all requests, along a new first axis.
class OutputStack {
 public:
  OutputStack(ValueInfo info, int64_t count) : info_(std::move(info)), count_(count) {}

  void append(const Datum& result) {
    const Tensor& row = as_array(result, info_);
    if (filled_ == 0) {
      row_shape_ = row.shape();
      stack_ = Tensor(row.dtype(), stacked_shape());
    }
    if (row.shape() != row_shape_) {
      fail("output '{}' has the shape [{}] here but [{}] in the first request, so they cannot be stacked",
           info_.name, join(row.shape()), join(row_shape_));
    }
    if (row.dtype() == DType::String)
      strings_.insert(strings_.end(), row.strings().begin(), row.strings().end());
    else
      std::ranges::copy(row.bytes(), stack_.mutable_bytes().data() + filled_ * row.byte_size());
    ++filled_;
  }

  Tensor take() {
    if (filled_ > 0)
      return stack_.dtype() == DType::String ? Tensor::of_strings(stack_.shape(), std::move(strings_))
                                             : stack_;
    // With no request, only the declaration tells the shape.
    for (const ValueInfo::Size& size : info_.shape.value_or(std::vector<ValueInfo::Size>())) {
      row_shape_.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
    }
    return {info_.dtype, stacked_shape()};
  }

 private:
  Sizes stacked_shape() const {
    Sizes shape{count_};
    std::ranges::copy(row_shape_, std::back_inserter(shape));
    return shape;
  }

  ValueInfo info_;
  int64_t count_;
  int64_t filled_ = 0;
  Sizes row_shape_;
  Tensor stack_;
  std::vector<std::string> strings_;
};

Results run_stream(Session& session, const Feed& arrays) {
  const int64_t count = count_requests(arrays);
  std::vector<OutputStack> stacks;
  for (const ValueInfo& output : session.outputs()) stacks.emplace_back(output, count);
  int64_t sent = 0;
  int64_t received = 0;
  const auto next = [&]() -> std::optional<Feed> {
    if (sent == count) return std::nullopt;
    Feed feed;
    for (const auto& [name, array] : arrays) feed[name] = row_of(array.tensor(), sent);
    ++sent;
    return feed;
  };
  try {
    session.map(next, [&](const Results& results) {
      for (size_t index = 0; index < results.size(); ++index) stacks[index].append(results[index]);
      ++received;
    });
  } catch (const OptionError&) {
    throw;
  } catch (const Error& error) {
    fail("request {} of the stream: {}", received, error.what());
  }
  Results results;
  for (OutputStack& stack : stacks) results.emplace_back(stack.take());
  return results;
}

int run(const RunFlags& flags) {
  Session session(flags.model, flags.session.options());
  const Feed feed = flags.input.empty() ? Feed() : read_feed(flags.input, session.inputs());
  const Results results = flags.stream ? run_stream(session, feed) : session.run(feed);
  NamedTensors arrays;
  for (size_t index = 0; index < results.size(); ++index)
    arrays.emplace_back(session.outputs()[index].name, as_array(results[index], session.outputs()[index]));
  write_arrays(arrays, flags.output);
  for (const auto& [name, array] : arrays)
    fmt::print("{}: {}\n", name, Type{array.dtype(), shape_from(array.shape())}.to_string());
  return 0;
}

}  // namespace

Command run_command() {
  const auto flags = std::make_shared<RunFlags>();
  return {"run", "Run a model on arrays from a file",
          "skewline run model.onnx --input in.npz --output out.npz --stream --stages 2",
          flags->session.added_to({
              {"MODEL", &flags->model, "An ONNX file", "", true},
              {"--input", &flags->input,
               "A .npz file keyed by input name, or a .npy file for a model with one input", "FILE"},
              {"--output", &flags->output, "The .npz file to write, keyed by output name", "FILE", true},
              {"--stream", &flags->stream, "Each array has one more leading axis, which counts requests"},
          }),
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
