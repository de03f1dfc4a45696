#include "base/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <exception>

#include "base/fail.h"

namespace skewline {
namespace {

constexpr size_t kAmpleBytes = size_t{512} << 10;
constexpr size_t kOwnStackBytes = size_t{8} << 20;
constexpr size_t kGuardBytes = size_t{256} << 10;

struct Stack {
  void* bottom = nullptr;
  size_t size = 0;
};

struct Call {
  FunctionRef<void()> work;
  std::exception_ptr failure{};
};

/// A new context's function can be given no pointer, so it finds its call here.
thread_local Call* pending_call = nullptr;

Stack stack_of_this_thread() {
  Stack stack;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return stack;
  pthread_attr_getstack(&attributes, &stack.bottom, &stack.size);
  pthread_attr_destroy(&attributes);
  return stack;
}

void run_pending_call() {
  Call& call = *pending_call;
  try {
    call.work();
  } catch (...) {
    call.failure = std::current_exception();
  }
}

}  // namespace

void run_on_ample_stack(FunctionRef<void()> work) {
  thread_local Stack current = stack_of_this_thread();
  // A fiber's frames lie outside the stack that is known, and nothing tells how much room it has.
  const size_t room =
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reinterpret_cast<uintptr_t>(current.bottom);
  if (room >= kAmpleBytes && room <= current.size) return work();

  void* memory =
      mmap(nullptr, kOwnStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) fail("cannot allocate a stack: {}", last_system_error());
  mprotect(memory, kGuardBytes, PROT_NONE);
  const Stack outer = std::exchange(current, {memory, kOwnStackBytes});
  Call call{work};
  pending_call = &call;
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = memory, .ss_flags = 0, .ss_size = kOwnStackBytes};
  callee.uc_link = &caller;
  makecontext(&callee, run_pending_call, 0);
  swapcontext(&caller, &callee);
  pending_call = nullptr;
  current = outer;
  munmap(memory, kOwnStackBytes);
  if (call.failure) std::rethrow_exception(call.failure);
}

}  // namespace skewline
