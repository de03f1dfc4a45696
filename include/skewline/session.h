#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "skewline/error.h"
#include "skewline/tensor.h"

namespace skewline {

/// An ONNX model that is held in memory, encoded as in a file.
struct ModelBytes {
  std::string bytes;
};

/// A file is mapped, and must not be changed in place while it is in use.
using ModelSource = std::variant<std::filesystem::path, ModelBytes>;

enum class BackendChoice : uint8_t {
  /// Our kernels where they exist and pay, and ONNX Runtime for the rest.
  Auto,
  /// Our kernels alone. A model that needs more is refused.
  Native,
  Ort,
};

/// A request's inputs, by name.
using Feed = std::map<std::string, Datum>;

/// Runs one part in a runtime of the user's, and gives its outputs by name. One thread calls it at a time,
/// though not always the same. It must not change its inputs, and may give views that last until its next
/// call. What it throws fails that request alone, nested in an Error that names the part.
using Runner = std::function<Feed(const Feed& inputs)>;

/// By backend, as the parts' names have it: what opens a part's file.
using RunnerFactories = std::map<std::string, std::function<Runner(const std::filesystem::path& part)>>;

struct SessionOptions {
  /// Such as "cpu:0", "cpu:2-3" or "ort:cuda:0"; or "mpi" alone, for the ranks of the job. Cores count within
  /// those that the process may use. Empty for all of them.
  std::vector<std::string> devices{};
  /// 0 for one on each device.
  int stages = 0;
  /// In all, in this process. 0 for one on each core.
  int threads = 0;
  BackendChoice backend = BackendChoice::Auto;
  /// Typical values of the model's named sizes. They steer the plan, and fix no shape.
  std::map<std::string, int64_t> hints{};
  /// Copies of the pipeline, among which the devices or threads are shared out. With 0, and neither devices
  /// nor stages given, `submit` and `map` get one for each thread where that pays.
  int replicas = 0;
  /// From outputs to the inputs that they are in the next request. A request that gives such an input starts
  /// anew from it, and the first must.
  std::map<std::string, std::string> carry{};
  /// The bytes that weights and activations may take in this process, or 0 for any. Weights that do not fit
  /// are read from their file again for each few requests.
  int64_t max_memory = 0;
  /// By provider, as devices name it: what ONNX Runtime is to tell it.
  std::map<std::string, std::map<std::string, std::string>> provider_options{};
  /// A build of ONNX Runtime to use instead of our own. A process can use only one.
  std::filesystem::path ort_library{};
  /// Libraries of providers to add to it.
  std::vector<std::filesystem::path> ort_plugins{};
  /// For a .conn.json file: the parts of these backends run in the user's own runtime, beside the others.
  /// Each is opened once for each replica, as the session is made.
  RunnerFactories runners{};
};

/// An input or an output, as the model declares it.
struct ValueInfo {
  /// Unknown, fixed, or named.
  using Size = std::variant<std::monostate, int64_t, std::string>;

  std::string name;
  /// As ONNX writes it: "tensor(float)", "seq(tensor(int64))".
  std::string type;
  /// Undefined unless it is a tensor.
  DType dtype = DType::Undefined;
  /// Absent if the rank is not declared.
  std::optional<std::vector<Size>> shape{};
  /// The model has a value for this input, which a request may replace.
  bool has_default = false;
};

/// In the order of `Session::outputs`. Tensors among them share their elements with nothing.
using Results = std::vector<Datum>;

/// A compiled model. Any number of threads may use one at the same time, and a request that fails leaves it
/// usable.
class Session {
 public:
  explicit Session(ModelSource model, const SessionOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  /// Requests that have not finished fail.
  ~Session();

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  /// In an MPI job, every rank makes the session, and rank 0 alone makes requests. The others do their share
  /// in the background: there `run` and `submit` give no results, `map` calls nothing, and closing waits
  /// until rank 0 has closed. Without MPI, this is 0.
  int rank() const;

  Results run(const Feed& feed);

  /// Queues a request, and waits only while the pipeline is full. Memory that the feed only views must stay
  /// as it is until the result is ready.
  std::future<Results> submit(const Feed& feed);

  /// Streams requests through the pipeline until `next` returns nothing. `next` is called on a thread of its
  /// own, and `deliver` on this one, in order. The first failure ends the stream, and is thrown.
  void map(const std::function<std::optional<Feed>()>& next, const std::function<void(Results)>& deliver);

  /// Waits for the steps that are running, and ends all threads. The other requests fail, as do all later
  /// ones.
  void close();

  /// The stages, their devices and their work, for people to read.
  std::string describe() const;

 private:
  friend class SessionInternals;
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace skewline
