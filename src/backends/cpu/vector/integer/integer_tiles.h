#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The register tiles of the integer product. A *quad* is four neighbours along the depth, whose products of
// uint8 and int8 add up in one 32-bit lane. Every microkernel is exact: nothing saturates.
namespace skewline::cpu {

/// Sums are made, and then finished, in strips of this many columns.
inline constexpr int64_t kStripColumns = 64;

/// Without VNNI, x86 adds each *pair* of products in 16 bits, and saturates. So packing cuts each segment of
/// a panel into runs, and proves for each the fastest way that is exact whatever the codes are.
struct PairRun {
  enum class Kind : uint8_t {
    /// No pair can saturate, and in each *span* the weights that meet in a 16-bit lane have magnitudes of 255
    /// at most in all. Their products with codes less 128 then fit that lane, which is widened once a span.
    Narrow,
    /// No pair can saturate.
    Pairs,
    /// The same, since the weights of each window were put in another order, which the codes must follow.
    Shuffled,
    /// Codes and weights are widened to 16 bits on their way to the multiplier.
    Widened,
  };
  /// Spans and runs are made of *windows* of this many quads. What is left of a segment is pairs, or widened.
  static constexpr int64_t kWindowQuads = 4;
  static constexpr int64_t kWindowBytes = 4 * kWindowQuads;
  /// So the weights of a run stay in the first-level cache while all rows pass.
  static constexpr int64_t kMostQuads = 128;

  /// Two products with codes of up to 255 fit 16 bits unless the weights add up to more than this, either
  /// way.
  static constexpr int16_t kLargestPair = 128;

  Kind kind;
  uint8_t quads;
  uint8_t span_quads;
};

/// sums = initial + rows times one panel of weights.
struct IntegerTiles {
  /// A row is some segments of `quads` quads each, at these offsets from its start.
  std::span<const uint8_t* const> rows{};
  std::span<const int64_t> segments{};
  int64_t quads = 0;
  /// For each quad of the depth, `vectors` vectors that hold a quad for each column.
  const int8_t* panel = nullptr;
  int64_t vectors = 0;
  /// One for each column.
  const int32_t* initial = nullptr;
  /// Its rows are kStripColumns apart.
  int32_t* sums = nullptr;
  /// Weights to fetch meanwhile, and by how many bytes that moves on with each quad of each tile.
  const int8_t* upcoming = nullptr;
  int64_t fetch_step = 0;

  // The rest is for microkernels that add pairs.
  const PairRun* runs = nullptr;
  /// For each window of the shuffled runs, which of its codes goes to each place, in four bits.
  const uint8_t* orders = nullptr;
  /// From `centre`. Without them, narrow runs are done as pairs.
  const int16_t* offsets = nullptr;
};

/// For depthwise convolutions, where each column has codes of its own: sums = initial + codes times weights.
struct ColumnTiles {
  /// A segment holds a quad for each column, and starts at its offset from a result's first code.
  const uint8_t* codes;
  std::span<const int64_t> segments;
  /// The results are rows of pixels, whose first codes are these many bytes apart.
  int64_t rows;
  int64_t row_step;
  int64_t pixels;
  int64_t pixel_step;
  int64_t columns;
  /// For each segment, a quad for each column of a whole strip.
  const int8_t* weights;
  const int32_t* initial;
  /// Its pixels are kStripColumns apart.
  int32_t* sums;
};

/// Needs no dot product. Unless `zeros` is null, each column's is taken from those bytes of its weights that
/// are set in the segment's mask.
void multiply_columns(const ColumnTiles& job, const int32_t* zeros, const uint32_t* masks);

struct IntegerMicrokernel {
  std::string_view name;
  /// The columns of a vector.
  int64_t lanes;
  /// A tile has this many rows, and the vectors of one panel. The last panel may have fewer.
  int64_t tile_rows;
  int64_t panel_vectors;
  void (*multiply)(const IntegerTiles&);
  /// Null if it would be no faster than `multiply_columns`.
  void (*multiply_columnwise)(const ColumnTiles&);
  /// Does this many multiply-adds of bytes, in registers alone: the peak that `multiply` is measured against.
  void (*spin)(int64_t products);
  /// Only for one that adds pairs. Writes what the lanes of each narrow span start from, two for each column,
  /// so that they sum codes less 128, and adds to `initial` what that leaves out. It takes as long as one
  /// row.
  void (*centre)(const IntegerTiles&, int16_t* offsets, int32_t* initial) = nullptr;

  bool adds_pairs() const { return centre != nullptr; }
  int64_t panel_columns() const { return lanes * panel_vectors; }
};

/// Those that this processor runs on the vector target in use, best first.
std::vector<const IntegerMicrokernel*> integer_microkernels();

const IntegerMicrokernel& integer_microkernel();

/// For tests and benchmarks, like `force_vector_target`. With an empty name it is the best one again.
void force_integer_microkernel(const std::string& name);

/// The one that adds pairs on the vector target in use, or null.
const IntegerMicrokernel* pair_microkernel();

}  // namespace skewline::cpu
