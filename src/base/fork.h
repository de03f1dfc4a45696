#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

// A forked child has copies of all objects, but of the threads only the one that forked.
namespace skewline {

/// Remembers in which process it was made.
class ProcessMark {
 public:
  ProcessMark();
  /// Whether this is a copy in a forked child.
  bool is_inherited() const;

 private:
  uint64_t forks_;
};

/// Makes an object that owns threads. A forked child never destroys its copy, since that would wait for
/// threads which it does not have.
template <class T, class... Arguments>
std::shared_ptr<T> make_threaded(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [mark = ProcessMark()](const T* object) {
            if (!mark.is_inherited()) delete object;
          }};
}

/// A fork waits for this mutex, so that the child finds it free and what it guards whole. A thread that holds
/// one must not make, destroy or lock another.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
};

}  // namespace skewline
