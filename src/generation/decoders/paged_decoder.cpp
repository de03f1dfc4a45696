#include <bit>

#include "base/memory.h"
#include "base/text.h"
#include "generation/decoders/decoders.h"
#include "generation/decoders/model_runner.h"
#include "generation/decoders/page_pool.h"
#include "ir/elements.h"

namespace skewline::generation {
namespace {

constexpr size_t kMostInStep = 32;
/// Under a budget steps are smaller, and the plan leaves room for the largest.
constexpr size_t kMostInBudgetedStep = 8;
constexpr size_t kBudgetedPromptTokens = 64;
/// Each length of a page table is planned apart, so they are powers of two from this on.
constexpr size_t kShortestTable = 512;

struct HeldPages final : Sequence::Cache {
  explicit HeldPages(PagePool& owner) : pool(owner) {}
  HeldPages(const HeldPages&) = delete;
  HeldPages& operator=(const HeldPages&) = delete;
  ~HeldPages() override { pool.release(holding); }

  PagePool& pool;
  PagePool::Holding holding;
};

PagePool::Holding& holding_of(const Sequence& sequence) {
  return static_cast<HeldPages&>(*sequence.cache).holding;
}

class PagedDecoder final : public Decoder {
 public:
  PagedDecoder(const ModelFolder& folder, const PagedModel& model, const SessionOptions& options,
               size_t pages)
      : runner_(folder.decoder, &model.module, options),
        limits_{pages * kPagePositions, kMostInStep, true, runner_.stage_count()},
        page_bytes_(model.page_bytes),
        pool_(pages) {
    if (options.max_memory > 0) {
      limits_.sequences_in_step = kMostInBudgetedStep;
      limits_.prompt_tokens = kBudgetedPromptTokens;
    }
    if (model.mixes_tokens) limits_.sequences_in_step = 1;
  }

  Limits limits() const override { return limits_; }

  bool reserve(Sequence& sequence) override {
    if (sequence.cache) return pool_.reserve(holding_of(sequence), sequence.tokens);
    auto held = std::make_unique<HeldPages>(pool_);
    if (!pool_.reserve(held->holding, sequence.tokens)) return false;
    sequence.computed = held->holding.known * kPagePositions;
    sequence.cache = std::move(held);
    return true;
  }

  Step start(const std::vector<Piece>& pieces) override {
    Feed feed = feed_for(pieces);
    if (limits_.steps_in_flight == 1)
      return [this, feed = std::move(feed)] { return runner_.run(feed).front().tensor(); };
    return [results = runner_.submit(feed).share()] { return results.get().front().tensor(); };
  }

  void commit(const Piece& piece) override {
    Decoder::commit(piece);
    const Sequence& sequence = *piece.sequence;
    pool_.publish(holding_of(sequence), std::span(sequence.tokens).first(sequence.computed));
  }

  int rank() const override { return runner_.rank(); }
  void close() override { runner_.close(); }

  std::string describe() const override {
    return text("{}The cache is in pages of {} tokens and {}, and a step serves up to {}.\n",
                runner_.describe(), kPagePositions, show_bytes(static_cast<double>(page_bytes_)),
                counted(limits_.sequences_in_step, "user"));
  }

 private:
  Feed feed_for(const std::vector<Piece>& pieces) const {
    std::vector<int64_t> ids;
    std::vector<int64_t> positions;
    std::vector<int64_t> wanted;
    std::vector<int32_t> table;
    for (const Piece& piece : pieces) {
      const Sequence& sequence = *piece.sequence;
      const size_t end = sequence.computed + piece.count;
      for (size_t position = sequence.computed; position < end; ++position) {
        ids.push_back(sequence.tokens[position]);
        positions.push_back(static_cast<int64_t>(position));
      }
      if (piece.ends_sequence()) wanted.push_back(std::ssize(ids) - 1);
      table.push_back(static_cast<int32_t>(piece.count));
      table.push_back(static_cast<int32_t>(sequence.computed));
      std::copy_n(holding_of(sequence).pages.begin(), divide_up<size_t>(end, kPagePositions),
                  std::back_inserter(table));
    }
    table.resize(std::bit_ceil(std::max(table.size(), kShortestTable)));
    Feed feed{{kPageTablePort, Tensor::of<int32_t>({std::ssize(table)}, table)},
              {kWantedPort, int64_list(wanted)}};
    for (const ValueInfo& input : runner_.inputs()) {
      if (const Role role = role_of(input.name); role != Role::Unknown)
        feed[input.name] = token_list(input, role == Role::Ids ? ids : positions);
    }
    return feed;
  }

  ModelRunner runner_;
  Limits limits_;
  int64_t page_bytes_;
  PagePool pool_;
};

}  // namespace

std::unique_ptr<Decoder> open_paged_decoder(const ModelFolder& folder, const PagedModel& model,
                                            SessionOptions options, int64_t cache_bytes) {
  const int64_t pages =
      cache_bytes > 0 ? std::min<int64_t>(cache_bytes / model.page_bytes, INT32_MAX) : INT32_MAX;
  if (pages == 0)
    fail<OptionError>("that memory budget is too small for one page of {}",
                      show_bytes(static_cast<double>(model.page_bytes)));
  // Otherwise, stages are cut for a step of a few users.
  constexpr size_t kTypicalUsers = 4;
  const size_t users = cache_bytes > 0 ? kMostInBudgetedStep : kTypicalUsers;
  options.hints.try_emplace(kTokensSize, users + (cache_bytes > 0 ? kBudgetedPromptTokens : 0));
  options.hints.try_emplace(kWantedPort, users);
  options.hints.try_emplace(kPageTablePort, kShortestTable);
  return std::make_unique<PagedDecoder>(folder, model, options, pages);
}

}  // namespace skewline::generation
