#include "generation/decoders/page_pool.h"

#include <algorithm>

#include "base/memory.h"

namespace skewline::generation {

PagePool::Key PagePool::next_key(const Holding& holding, std::span<const Token> tokens) {
  Key key{holding.prefix, {}};
  std::ranges::copy(tokens.subspan(holding.known * kPositions, kPositions), key.second.begin());
  return key;
}

bool PagePool::reserve(Holding& holding, std::span<const Token> tokens) {
  const size_t needed = divide_up(tokens.size(), kPositions);
  size_t available = capacity_ - pages_.size() + free_.size() + idle_.size();
  Holding found;
  while (holding.pages.empty() && found.known + 1 < needed) {
    const auto entry = index_.find(next_key(found, tokens));
    if (entry == index_.end()) break;
    found.pages.push_back(entry->second.page);
    found.prefix = entry->second.prefix;
    ++found.known;
    if (pages_[entry->second.page].holders == 0) --available;
  }
  if (needed - holding.pages.size() - found.known > available) return false;

  for (const int32_t page : found.pages) {
    if (pages_[page].holders++ == 0) idle_.erase(pages_[page].idle_place);
  }
  if (holding.pages.empty()) holding = std::move(found);
  // The history of the longest chat fits beside another as long.
  most_idle_ = std::max(most_idle_, 2 * needed);
  while (holding.pages.size() < needed) pages_[holding.pages.emplace_back(take_page())].holders = 1;
  return true;
}

int32_t PagePool::take_page() {
  if (!free_.empty()) {
    const int32_t page = free_.back();
    free_.pop_back();
    return page;
  }
  if (pages_.size() < capacity_ && idle_.size() <= most_idle_) {
    pages_.emplace_back();
    return static_cast<int32_t>(pages_.size() - 1);
  }
  const int32_t page = idle_.front();
  idle_.pop_front();
  index_.erase(std::exchange(pages_[page].entry, std::nullopt).value());
  return page;
}

void PagePool::publish(Holding& holding, std::span<const Token> computed) {
  for (; holding.known < computed.size() / kPositions; ++holding.known) {
    const int32_t page = holding.pages[holding.known];
    // Another sequence may have computed the same tokens meanwhile, and this page then stays private.
    const auto [entry, is_new] = index_.try_emplace(next_key(holding, computed), Known{page, ++prefixes_});
    if (is_new) pages_[page].entry = entry;
    holding.prefix = entry->second.prefix;
  }
}

/// The last page goes first, since it is of no use without those before it.
void PagePool::release(Holding& holding) {
  for (size_t index = holding.pages.size(); index-- > 0;) {
    const int32_t number = holding.pages[index];
    Page& page = pages_[number];
    if (--page.holders > 0) continue;
    if (page.entry)
      page.idle_place = idle_.insert(idle_.end(), number);
    else
      free_.push_back(number);
  }
  holding = {};
}

}  // namespace skewline::generation
