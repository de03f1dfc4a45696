#include "device/thread.h"

#include <system_error>

#include "base/fail.h"

namespace skewline {
namespace {

constexpr size_t kStackBytes = size_t{8} << 20;

}  // namespace

Thread::Thread(std::function<void()> work) : work_(std::move(work)) {
  const auto start = [](void* self) -> void* {
    static_cast<Thread*>(self)->work_();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const int error = pthread_create(&handle_, &attributes, start, this);
  pthread_attr_destroy(&attributes);
  if (error != 0)
    fail("the system refuses to start another thread: {}", std::generic_category().message(error));
}

Thread::~Thread() {
  if (!is_lost()) pthread_join(handle_, nullptr);
}

}  // namespace skewline
