#include "runtime/stream.h"

#include <queue>

#include "device/thread.h"
#include "runtime/waiting.h"

namespace skewline {
namespace {

using Pending = std::future<Values>;

/// It leads from the reader to the writer. A future that is not valid ends it.
class Channel {
 public:
  explicit Channel(size_t depth) : depth_(depth) {}

  void push(Pending pending) {
    std::unique_lock lock(mutex_);
    reader_.wait(changed_, lock, [&] { return waiting_.size() < depth_; });
    waiting_.push(std::move(pending));
    changed_.notify_all();
  }

  Pending pop() {
    std::unique_lock lock(mutex_);
    writer_.wait(changed_, lock, [&] { return !waiting_.empty(); });
    changed_.notify_all();
    Pending pending = std::move(waiting_.front());
    waiting_.pop();
    return pending;
  }

 private:
  size_t depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::queue<Pending> waiting_;
  Waiter reader_;
  Waiter writer_;
};

Pending failed(const std::exception_ptr& failure) {
  std::promise<Values> promise;
  promise.set_exception(failure);
  return promise.get_future();
}

}  // namespace

void stream(const std::function<std::optional<Pending>()>& submit_next,
            const std::function<void(Pending)>& deliver, size_t depth) {
  Channel channel(depth);
  std::atomic<bool> is_stopped = false;
  const Thread reader([&] {
    try {
      for (std::optional<Pending> next; !is_stopped && (next = submit_next());)
        channel.push(std::move(*next));
    } catch (...) {
      channel.push(failed(std::current_exception()));
    }
    channel.push({});
  });
  try {
    Waiter writer;
    for (Pending pending; (pending = channel.pop()).valid();) {
      writer.wait([&] { return pending.wait_for(std::chrono::seconds(0)) == std::future_status::ready; },
                  [&] { pending.wait(); });
      deliver(std::move(pending));
    }
  } catch (...) {
    // Requests in flight may view the caller's memory.
    is_stopped = true;
    for (Pending pending; (pending = channel.pop()).valid();) pending.wait();
    throw;
  }
}

}  // namespace skewline
