#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/memory.h"
#include "device/thread_pool.h"

namespace skewline {

/// One of ONNX Runtime's execution providers.
struct Provider {
  /// In lower case, and without "ExecutionProvider".
  std::string name;
  /// Which of its devices.
  int id = 0;
  std::map<std::string, std::string> options{};
  /// As the user wrote it.
  std::string spelling = name;
};

struct DeviceSpec {
  /// As users write it: "cpu:0-3".
  std::string name;
  int threads = 1;
  /// The system's numbers for the cores that its threads stay on. Empty if they are free to move.
  std::vector<int> cores{};
  /// Set if all its work goes to that.
  std::optional<Provider> provider{};
  /// Of the whole device for each of its threads, where a core of the reference has 1.
  double speed = 1;
};

/// How long one kernel, or one call of ONNX Runtime, took.
struct KernelTime {
  std::string label;
  double seconds = 0;
  double flops = 0;
  /// The positions, in the model's file, of the nodes whose work it does.
  std::vector<int32_t> origins{};
  /// The place of its node in its part.
  size_t node = 0;
};

/// Threads and memory that the programs placed on it share. It runs one program at a time.
class Device {
 public:
  explicit Device(DeviceSpec spec)
      : spec_(std::move(spec)), pool_(spec_.threads, spec_.cores), scratch_(spec_.threads) {}

  const DeviceSpec& spec() const { return spec_; }
  ThreadPool& pool() { return pool_; }
  /// For packing a program's weights.
  ThreadPool& loading_pool() { return loads_while_running ? calling_thread_ : pool_; }

  /// For the activations of the running program.
  Buffer& arena() { return arena_; }

  /// For one worker, until it asks again.
  template <class T>
  T* scratch(int worker, size_t count) {
    scratch_[worker].reserve(count * sizeof(T));
    return scratch_[worker].as<T>();
  }

  /// For all workers of one kernel, which asks before it forks.
  template <class T>
  T* shared_scratch(size_t count) {
    shared_scratch_.reserve(count * sizeof(T));
    return shared_scratch_.as<T>();
  }

  /// Where programs report their kernels, while somebody wants to know.
  std::vector<KernelTime>* profile = nullptr;
  /// Whether programs are compiled on other threads while one runs, and so cannot have the pool.
  bool loads_while_running = false;

 private:
  DeviceSpec spec_;
  ThreadPool pool_;
  ThreadPool calling_thread_{1};
  Buffer arena_;
  std::vector<Buffer> scratch_;
  Buffer shared_scratch_;
};

}  // namespace skewline
