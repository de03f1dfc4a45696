#pragma once

#include <array>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "ops/decoding.h"
#include "skewline/language_model.h"

namespace skewline::generation {

/// Says who has which page of the caches. A full page is known by its tokens and by all those before them, so
/// sequences that start alike share it, and it is kept for a while after the last of them has gone.
class PagePool {
 public:
  /// The pages of one sequence.
  struct Holding {
    std::vector<int32_t> pages;
    /// So many of them are known by their tokens, and this number stands for all those tokens.
    size_t known = 0;
    uint64_t prefix = 0;
  };

  explicit PagePool(size_t capacity) : capacity_(capacity) {}

  /// Gives the holding pages for all `tokens`, or returns false and leaves it as it was. An empty one starts
  /// with the pages that are known, short of the last token, whose logits are still needed.
  bool reserve(Holding& holding, std::span<const Token> tokens);
  /// Makes the pages known that the `computed` tokens fill.
  void publish(Holding& holding, std::span<const Token> computed);
  void release(Holding& holding);

 private:
  static constexpr size_t kPositions = kPagePositions;
  using Key = std::pair<uint64_t, std::array<Token, kPositions>>;
  struct Known {
    int32_t page;
    uint64_t prefix;
  };
  using Index = std::map<Key, Known>;
  struct Page {
    int holders = 0;
    std::optional<Index::iterator> entry;
    /// Valid while it is known and has no holder.
    std::list<int32_t>::iterator idle_place;
  };

  static Key next_key(const Holding& holding, std::span<const Token> tokens);
  int32_t take_page();

  size_t capacity_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  /// The one that has been idle longest is first.
  std::list<int32_t> idle_;
  /// Rather than hold more idle pages than this, the pool uses them again.
  size_t most_idle_ = 128;
  Index index_;
  uint64_t prefixes_ = 0;
};

}  // namespace skewline::generation
