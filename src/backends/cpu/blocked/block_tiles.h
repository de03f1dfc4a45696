#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/vector/finish.h"

// Products with weights that are quantized in blocks along the depth, one panel of `panel_width()` columns at
// a time. A lane holds a 32-bit word of its column's codes just as the file has it, so packing only
// transposes.
namespace skewline::cpu {

/// A weight is (code - zero) * scale.
struct BlockFormat {
  /// Without zero points, the zero is the middle of the codes' range.
  enum class Zeros : uint8_t { None, Bytes, Floats };

  /// 4 or 8.
  int64_t bits;
  /// A multiple of 16.
  int64_t block;
  int64_t depth;
  /// Enough for the depth.
  int64_t blocks;
  Zeros zeros;

  /// Of one column's codes.
  int64_t words() const { return blocks * block * bits / 32; }
  float middle() const { return bits == 4 ? 8 : 128; }

  /// So many activations share a scale. Their products with nibbles add up exactly in 16 bits.
  int64_t group() const { return block % 32 == 0 ? 32 : 16; }
  /// Each group of a quantized row is its codes, its scale, and what makes up for the weights' zero.
  int64_t group_bytes() const { return group() + 8; }
  int64_t row_bytes() const { return blocks * block / group() * group_bytes(); }
};

/// For each word of codes, and for each block's scale and zero, one of each column. The next panel follows.
struct BlockPanel {
  const uint32_t* codes;
  const float* scales;
  const std::byte* zeros;

  /// The panel that starts so many columns later.
  BlockPanel from(int64_t column, const BlockFormat& format) const {
    const int64_t zero_bytes = format.zeros == BlockFormat::Zeros::Floats ? 4 : 1;
    return {codes + column * format.words(), scales + column * format.blocks,
            zeros ? zeros + column * format.blocks * zero_bytes : nullptr};
  }
};

/// c = finish(rows * panels), on the calling thread. A row's result does not depend on the other rows.
struct BlockTiles {
  BlockFormat format;
  BlockPanel panel;
  /// Dense: floats, or as `quantize_activations` writes them.
  const std::byte* rows;
  int64_t count;
  int64_t columns;
  float* c;
  int64_t c_stride;
  Finish finish;
  /// Room for one panel with a byte for each weight, or null to leave them packed.
  uint32_t* unpacked;
};

/// Rounds one row to 8 bits, in `format.row_bytes()`.
void quantize_activations(const BlockFormat& format, const float* row, std::byte* quantized);

void multiply_quantized_rows(const BlockTiles& job);
/// Converts the weights again for each row, so it suits very few.
void multiply_float_rows(const BlockTiles& job);

/// Writes the `format.depth` rows of a panel as `gemm` reads them.
void dequantize_panel(const BlockFormat& format, const BlockPanel& panel, float* floats);

}  // namespace skewline::cpu
