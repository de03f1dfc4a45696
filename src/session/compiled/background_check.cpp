#include "session/compiled/background_check.h"

#include "skewline/error.h"

namespace skewline::compiled {

BackgroundCheck::BackgroundCheck(std::shared_ptr<const Container> container, std::span<const Extent> extents,
                                 int helpers)
    : container_(std::move(container)), pieces_(container_->pieces_of(extents)) {
  for (int helper = 0; helper < helpers && helper + 1 < std::ssize(pieces_); ++helper)
    helpers_.emplace_back([this] { work(); });
}

void BackgroundCheck::work() try {
  // Neighbouring pieces share a huge page, which one thread maps for all of them.
  constexpr size_t kRun = 8;
  for (size_t first = 0; (first = next_.fetch_add(kRun)) < pieces_.size();) {
    for (size_t index = first; index < std::min(first + kRun, pieces_.size()); ++index)
      container_->check_piece(pieces_[index]);
  }
} catch (const Error&) {
  next_ = pieces_.size();
}

void BackgroundCheck::finish() {
  work();
  helpers_.clear();
  // Only a piece that has not passed is read again, and it throws here.
  for (const size_t piece : pieces_) container_->check_piece(piece);
}

}  // namespace skewline::compiled
