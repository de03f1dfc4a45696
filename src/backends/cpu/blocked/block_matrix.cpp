#include "backends/cpu/blocked/block_matrix.h"

#include <cstring>

#include "backends/cpu/blocked/packed_code.h"
#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {
namespace {

using Zeros = BlockFormat::Zeros;

/// Packs a tensor that has `words` words of 32 bits for each column, whatever they hold.
void add_word_panels(KernelWeights& weights, const Tensor& tensor, int64_t words, int64_t columns) {
  const int64_t width = panel_width();
  const WeightLayout layout{
      {"word panels"}, {words, columns, width}, words * round_up(columns, width) * sizeof(float)};
  weights.add(tensor, layout, [&](const Tensor& elements, std::byte* panels) {
    const std::byte* source = elements.bytes().data();
    weights.pool().run_ranges(columns, width * rows_per_task(words), [&](int64_t begin, int64_t end, int) {
      pack_panels({source + begin * words * sizeof(float), words, end - begin, 1, words},
                  reinterpret_cast<float*>(panels) + begin * words);
    });
  });
}

/// Each column's packed zeros start on a byte.
void add_zero_panels(KernelWeights& weights, const Tensor& tensor, const BlockFormat& format,
                     int64_t columns) {
  const int64_t width = panel_width();
  const int64_t blocks = format.blocks;
  const WeightLayout layout{{"zero panels"},
                            {blocks, columns, width, format.bits},
                            static_cast<uint64_t>(blocks * round_up(columns, width))};
  weights.add(tensor, layout, [&](const Tensor& elements, std::byte* panels) {
    std::memset(panels, 0, layout.size);
    for (int64_t column = 0; column < columns; ++column) {
      const std::byte* zeros = elements.bytes().data() + column * divide_up<int64_t>(blocks * format.bits, 8);
      std::byte* first = panels + column / width * width * blocks + column % width;
      for (int64_t block = 0; block < blocks; ++block)
        first[block * width] = static_cast<std::byte>(packed_code(zeros, format.bits, block));
    }
  });
}

/// How a result is shared out among tasks.
struct BlockShares {
  BlockShares(int64_t count, int64_t row_bytes, int64_t depth, int64_t all_columns, int64_t threads) {
    // A task's rows stay in the second-level cache while its panels pass them.
    constexpr int64_t kMostRowBytes = 256 << 10;
    constexpr int64_t kLeastRows = 48;
    constexpr int64_t kRowUnit = 24;
    constexpr int64_t kLeastProducts = 1 << 15;
    // A lone row is bound by memory, and each task starts its stream of weights anew.
    const int64_t wanted = threads * (count == 1 ? 4 : 8);
    rows = round_up(divide_up(count, divide_up(count, std::max(kLeastRows, kMostRowBytes / row_bytes))),
                    kRowUnit);
    row_blocks = divide_up(count, rows);
    columns = std::max(divide_up(all_columns, divide_up(wanted, row_blocks)),
                       kLeastProducts / (std::min(rows, count) * depth));
    columns = round_up(columns, panel_width());
    column_blocks = divide_up(all_columns, columns);
  }

  int64_t rows;
  int64_t row_blocks;
  int64_t columns;
  int64_t column_blocks;
};

}  // namespace

BlockMatrix::BlockMatrix(int64_t bits, int64_t block, int64_t depth, int64_t columns, const Value* zeros)
    : format_{bits, block, depth, divide_up(depth, block), Zeros::None}, columns_(columns) {
  if (zeros) format_.zeros = is_float32(zeros) ? Zeros::Floats : Zeros::Bytes;
}

void BlockMatrix::add(KernelWeights& weights, const Value* codes, const Value* scales,
                      const Value* zeros) const {
  add_word_panels(weights, codes->tensor, format_.words(), columns_);
  add_word_panels(weights, scales->tensor, format_.blocks, columns_);
  if (format_.zeros == Zeros::Floats) add_word_panels(weights, zeros->tensor, format_.blocks, columns_);
  if (format_.zeros == Zeros::Bytes) add_zero_panels(weights, zeros->tensor, format_, columns_);
}

BlockPanel BlockMatrix::panel_at(const KernelWeights& weights, int64_t column) const {
  const BlockPanel first{weights[0].as<uint32_t>(), weights[1].as<float>(),
                         format_.zeros == Zeros::None ? nullptr : weights[2].as<std::byte>()};
  return first.from(column, format_);
}

void BlockMatrix::multiply(const Frame& frame, const float* rows, int64_t count, bool rounds_rows,
                           const Epilogue& epilogue, float* result) const {
  // From so many rows on, it pays to convert a panel once for all of them.
  constexpr int64_t kLeastRowsToUnpack = 16;
  constexpr int64_t kLeastRowsToDequantize = 3;
  const int64_t width = panel_width();
  const int64_t depth = format_.depth;
  const int64_t row_bytes = rounds_rows ? format_.row_bytes() : depth * static_cast<int64_t>(sizeof(float));
  const auto* source = reinterpret_cast<const std::byte*>(rows);
  if (rounds_rows) {
    auto* quantized = frame.device().shared_scratch<std::byte>(count * row_bytes);
    frame.pool().run_ranges(count, rows_per_task(2 * depth), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row)
        quantize_activations(format_, rows + row * depth, quantized + row * row_bytes);
    });
    source = quantized;
  }

  const BlockShares shares(count, row_bytes, depth, columns_, frame.pool().size());
  frame.pool().run(shares.row_blocks * shares.column_blocks, [&](int64_t task, int worker) {
    const int64_t row = task / shares.column_blocks * shares.rows;
    const int64_t first = task % shares.column_blocks * shares.columns;
    const int64_t offset = row * columns_ + first;
    BlockTiles job{.format = format_,
                   .panel = panel_at(frame.weights(), first),
                   .rows = source + row * row_bytes,
                   .count = std::min(shares.rows, count - row),
                   .columns = std::min(shares.columns, columns_ - first),
                   .c = result + offset,
                   .c_stride = columns_,
                   .finish = epilogue.finish(frame, offset, first),
                   .unpacked = nullptr};
    if (rounds_rows) {
      if (job.count >= kLeastRowsToUnpack)
        job.unpacked = frame.device().scratch<uint32_t>(worker, 2 * format_.words() * width);
      multiply_quantized_rows(job);
    } else if (job.count < kLeastRowsToDequantize) {
      multiply_float_rows(job);
    } else {
      auto* panel = frame.device().scratch<float>(worker, depth * width);
      for (int64_t column = 0; column < job.columns; column += width) {
        dequantize_panel(format_, job.panel.from(column, format_), panel);
        gemm({.a = rows + row * depth,
              .a_stride = depth,
              .panels = panel,
              .c = job.c + column,
              .c_stride = columns_,
              .rows = job.count,
              .columns = std::min(width, job.columns - column),
              .depth = depth,
              .finish = epilogue.finish(frame, offset + column, first + column)});
      }
    }
    epilogue.complete(frame, offset, job.count, job.columns, columns_, job.c);
  });
}

void BlockMatrix::read_column(const KernelWeights& weights, int64_t column, float* reals) const {
  const int64_t width = panel_width();
  const int64_t lane = column % width;
  const int64_t per_word = 32 / format_.bits;
  const BlockPanel panel = panel_at(weights, column - lane);
  for (int64_t first = 0; first < format_.depth; first += per_word) {
    const int64_t index = first / format_.block * width + lane;
    float zero = format_.middle();
    if (format_.zeros == Zeros::Bytes) zero = std::to_integer<uint8_t>(panel.zeros[index]);
    if (format_.zeros == Zeros::Floats) zero = reinterpret_cast<const float*>(panel.zeros)[index];
    const auto* word = reinterpret_cast<const std::byte*>(panel.codes + first / per_word * width + lane);
    for (int64_t place = 0; place < std::min(per_word, format_.depth - first); ++place)
      reals[first + place] =
          (static_cast<float>(packed_code(word, format_.bits, place)) - zero) * panel.scales[index];
  }
}

}  // namespace skewline::cpu
