#include "backends/cpu/vector/rows.h"

#include "backends/cpu/elementwise/chain.h"
#include "ir/dtype.h"
#include "ops/fused.h"

namespace skewline::cpu {
namespace {

/// Elementwise nodes and sums along the last axis, run on a few rows at a time, so that only the inputs and
/// the result touch memory.
class RowProgram {
 public:
  RowProgram(const Node& node, const std::vector<Node*>& nodes, const Shapes& shapes)
      : result_(shapes.slot(node.output())) {
    const Sizes sizes = shapes.sizes(node.output());
    rows_ = volume(sizes, 0, sizes.size() - 1);
    for (const Node* member : nodes) {
      const Value* result = member->output();
      Member& added = members_.emplace_back(shapes.slot(result), shapes.sizes(result).back(),
                                            static_cast<int64_t>(element_size(result->dtype)));
      if (has_trait(*member, Trait::Elementwise)) {
        added.chain.emplace(std::span(&member, 1), nullptr, shapes);
      } else {
        added.summed = shapes.slot(member->input(0));
        added.summed_length = shapes.sizes(member->input(0)).back();
        added.divisor = member->is("ReduceMean") ? static_cast<float>(added.summed_length) : 1;
      }
      longest_ = std::max({longest_, added.length, added.summed_length});
    }
  }

  void operator()(const Frame& frame) const {
    constexpr int64_t kBlockElements = 1024;
    const int64_t block_rows = divide_up(kBlockElements, longest_);
    const int64_t room = round_up<int64_t>(block_rows * longest_ * sizeof(int64_t), kCacheLine);
    frame.pool().run_ranges(rows_, rows_per_task(longest_), [&](int64_t begin, int64_t end, int worker) {
      auto* scratch = frame.device().scratch<std::byte>(worker, room * members_.size());
      std::vector<Chain::Piece> pieces;
      for (int64_t row = begin; row < end; row += block_rows) {
        pieces.clear();
        std::byte* next = scratch;
        for (const Member& member : members_) {
          const int64_t rows = std::min(block_rows, end - row);
          std::byte* out =
              &member == &members_.back() ? frame.write(result_) + row * member.length * member.width : next;
          member.run(frame, pieces, row, rows, out);
          pieces.push_back({member.slot, out, row * member.length});
          next += round_up<int64_t>(rows * member.length * member.width, kCacheLine);
        }
      }
    });
  }

 private:
  struct Member {
    Slot slot;
    /// Of a row of its result, and of an element.
    int64_t length;
    int64_t width;
    /// Either that, or the rest.
    std::optional<Chain> chain{};
    Slot summed = kNoSlot;
    int64_t summed_length = 0;
    float divisor = 1;

    void run(const Frame& frame, std::span<const Chain::Piece> pieces, int64_t row, int64_t rows,
             std::byte* out) const {
      if (chain) return chain->run(frame, row * length, rows * length, out, pieces);
      const auto piece = std::ranges::find(pieces, summed, &Chain::Piece::slot);
      const float* terms = piece == pieces.end() ? frame.read<float>(summed) + row * summed_length
                                                 : reinterpret_cast<const float*>(piece->data);
      for (int64_t index = 0; index < rows; ++index, terms += summed_length)
        reinterpret_cast<float*>(out)[index] = reduce_row(Combine::Sum, terms, summed_length) / divisor;
    }
  };

  std::vector<Member> members_;
  Slot result_;
  int64_t rows_ = 0;
  int64_t longest_ = 1;
};

Kernel load_rows(Node& node, KernelWeights&) {
  return {[&node, members = members_of(node)](const Shapes& shapes) -> Thunk {
    return RowProgram(node, members, shapes);
  }};
}

}  // namespace

std::vector<KernelInfo> row_kernels() { return {{{kRowsKind}, has_only_float32, load_rows}}; }

}  // namespace skewline::cpu
