#include <algorithm>

#include "base/text.h"
#include "base/unicode.h"
#include "cli/command.h"
#include "formats/arrays/array_streams.h"
#include "formats/trace_file.h"
#include "ir/facts.h"
#include "session/internals.h"

namespace skewline::cli {
namespace {

struct RunFlags {
  std::string model;
  std::string input;
  std::string output;
  std::string trace;
  bool stream = false;
  SessionFlags session;
};

/// The output file, and what is printed about it.
class Outputs {
 public:
  Outputs(const std::string& path, const std::vector<ValueInfo>& outputs)
      : infos_(outputs), writer_(path, names_of(outputs)), types_(outputs.size()) {}

  void write_whole(size_t index, const Datum& result) { writer_.write_whole(index, note(index, result)); }

  void append_row(size_t index, const Datum& result, int64_t count) {
    writer_.append_row(index, note(index, result), count);
    types_[index].shape->insert(types_[index].shape->begin(), count);
  }

  void commit() {
    writer_.commit();
    for (size_t index = 0; index < infos_.size(); ++index)
      print(text("{}: {}\n", printable(infos_[index].name), types_[index].to_string()));
  }

 private:
  static std::vector<std::string> names_of(const std::vector<ValueInfo>& outputs) {
    std::vector<std::string> names;
    for (const ValueInfo& output : outputs) names.push_back(output.name);
    return names;
  }

  const Tensor& note(size_t index, const Datum& result) {
    if (result.kind() != Datum::Kind::Tensor)
      fail("output '{}' is a {}, which a .npz file cannot hold; use the Python package", infos_[index].name,
           infos_[index].type);
    types_[index] = {result.tensor().dtype(), shape_from(result.tensor().shape())};
    return result.tensor();
  }

  const std::vector<ValueInfo>& infos_;
  ArrayWriter writer_;
  std::vector<Type> types_;
};

/// The input file, a request at a time. The carried arrays go with the first.
class Requests {
 public:
  Requests(const std::string& path, const Session& session, const SessionOptions& options) {
    for (ArrayReader& array : path.empty() ? std::vector<ArrayReader>() : open_arrays(path)) {
      const std::string name = input_named(array.name(), path, session.inputs());
      if (std::ranges::any_of(options.carry, [&](const auto& carry) { return carry.second == name; }))
        initial_state[name] = array.whole();
      else
        stacks_.emplace(name, std::move(array));
    }
    if (stacks_.empty())
      fail("--stream needs at least one input array, whose first axis counts the requests");
    for (const auto& [name, array] : stacks_) {
      if (array.shape().empty())
        fail("with --stream, '{}' needs a first axis that counts the requests", name);
      if (array.shape().front() != count())
        fail("'{}' holds {} requests, but '{}' holds {}", stacks_.begin()->first, count(), name,
             array.shape().front());
    }
  }

  int64_t count() const { return stacks_.begin()->second.shape().front(); }

  std::optional<Feed> next() {
    if (sent_ == count()) return std::nullopt;
    Feed feed = sent_++ == 0 ? initial_state : Feed();
    for (auto& [name, array] : stacks_) feed[name] = array.next_row();
    return feed;
  }

  Feed initial_state;

 private:
  std::map<std::string, ArrayReader> stacks_;
  int64_t sent_ = 0;
};

/// With no request, only the declaration tells the shape.
Tensor empty_stack(const ValueInfo& output) {
  Sizes shape{0};
  for (const ValueInfo::Size& size : output.shape.value_or(std::vector<ValueInfo::Size>()))
    shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : 0);
  return {output.dtype, shape};
}

void run_stream(Session& session, const SessionOptions& options, Requests requests, Outputs& outputs) {
  const int64_t count = requests.count();
  const std::vector<ValueInfo>& infos = session.outputs();
  for (size_t index = 0; count == 0 && index < infos.size(); ++index) {
    const auto carry = options.carry.find(infos[index].name);
    if (carry != options.carry.end() && !requests.initial_state.contains(carry->second))
      fail<InputError>("input '{}' is missing: with no request, it is the final state", carry->second);
    outputs.write_whole(index, carry == options.carry.end() ? empty_stack(infos[index])
                                                            : requests.initial_state[carry->second]);
  }
  Progress progress(count, "requests");
  int64_t received = 0;
  const auto store = [&](const Results& results) {
    for (size_t index = 0; index < results.size(); ++index) {
      if (!options.carry.contains(infos[index].name))
        outputs.append_row(index, results[index], count);
      else if (received + 1 == count)
        outputs.write_whole(index, results[index]);
    }
    progress.show(++received);
  };
  try {
    session.map([&] { return requests.next(); }, store);
  } catch (const OptionError&) {
    throw;
  } catch (const Error& error) {
    fail("request {} of the stream: {}", received, error.what());
  }
}

int run(const RunFlags& flags) {
  const SessionOptions options = flags.session.options();
  Session session(flags.model, options);
  if (session.rank() != 0) {
    session.close();
    return 0;
  }
  if (!flags.trace.empty()) SessionInternals::trace(session).start();
  Outputs outputs(flags.output, session.outputs());
  if (flags.stream) {
    run_stream(session, options, Requests(flags.input, session, options), outputs);
  } else {
    const Results results =
        session.run(flags.input.empty() ? Feed() : read_feed(flags.input, session.inputs()));
    for (size_t index = 0; index < results.size(); ++index) outputs.write_whole(index, results[index]);
  }
  outputs.commit();
  if (!flags.trace.empty()) write_trace(SessionInternals::trace(session), flags.trace);
  return 0;
}

}  // namespace

Command run_command() {
  const auto flags = std::make_shared<RunFlags>();
  return {"run", "Run a model on arrays from a file",
          "skewline run model.onnx --input in.npz --output out.npz --stream --stages 2",
          flags->session.added_to({
              model_argument(flags->model),
              {"--input", &flags->input,
               "A .npz file keyed by input name, or a .npy file for a model with one input", "FILE"},
              file_argument("--output", flags->output, "The .npz file to write, keyed by output name", true),
              {"--stream", &flags->stream, "Each array has one more leading axis, which counts requests"},
              file_argument("--trace", flags->trace, "Write when each lane did what, for Perfetto or Chrome"),
          }),
          [flags] { return run(*flags); }};
}

}  // namespace skewline::cli
