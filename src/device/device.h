#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "device/memory_budget.h"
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
  /// With a `budget`, the cpu backend's programs keep to it, and fail the requests that cannot.
  explicit Device(DeviceSpec spec, std::shared_ptr<MemoryBudget> budget = nullptr)
      : spec_(std::move(spec)),
        budget_(std::move(budget)),
        pool_(spec_.threads, spec_.cores),
        scratch_(spec_.threads),
        product_scratch_(spec_.threads) {}

  const DeviceSpec& spec() const { return spec_; }
  ThreadPool& pool() { return pool_; }
  /// For packing a program's weights.
  ThreadPool& loading_pool() { return loads_while_running ? calling_thread_ : pool_; }

  /// May be null.
  const std::shared_ptr<MemoryBudget>& budget() const { return budget_; }

  /// For the activations of the running program.
  ChargedBuffer& arena() { return arena_; }

  /// For one worker, until it asks again.
  template <class T>
  T* scratch(int worker, size_t count) {
    return reinterpret_cast<T*>(scratch_[worker].reserve(count * sizeof(T), budget_));
  }

  /// For all workers of one kernel, which asks before it forks.
  template <class T>
  T* shared_scratch(size_t count) {
    return reinterpret_cast<T*>(shared_scratch_.reserve(count * sizeof(T), budget_));
  }

  /// As `scratch`, for a product inside a kernel, which may have its rows there.
  float* product_scratch(int worker, size_t count) {
    return reinterpret_cast<float*>(product_scratch_[worker].reserve(count * sizeof(float), budget_));
  }

  /// Under a budget, a program holds this while it runs, so that another device can take memory back.
  std::mutex& memory_mutex() { return memory_mutex_; }
  /// Frees the arena and all scratch memory.
  void release_memory() {
    arena_ = {};
    shared_scratch_ = {};
    for (ChargedBuffer& buffer : scratch_) buffer = {};
    for (ChargedBuffer& buffer : product_scratch_) buffer = {};
  }

  /// Where programs report their kernels, while somebody wants to know.
  std::vector<KernelTime>* profile = nullptr;
  /// Whether programs are compiled on other threads while one runs, and so cannot have the pool.
  bool loads_while_running = false;

 private:
  DeviceSpec spec_;
  std::shared_ptr<MemoryBudget> budget_;
  ThreadPool pool_;
  ThreadPool calling_thread_{1};
  std::mutex memory_mutex_;
  ChargedBuffer arena_;
  std::vector<ChargedBuffer> scratch_;
  std::vector<ChargedBuffer> product_scratch_;
  ChargedBuffer shared_scratch_;
};

}  // namespace skewline
