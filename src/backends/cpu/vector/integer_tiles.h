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

/// sums = initial + rows times one panel of weights.
struct IntegerTiles {
  /// A row is some segments of `quads` quads each, at these offsets from its start.
  std::span<const uint8_t* const> rows;
  std::span<const int64_t> segments;
  int64_t quads;
  /// For each quad of the depth, `vectors` vectors that hold a quad for each column.
  const int8_t* panel;
  int64_t vectors;
  /// For a microkernel that `adds_pairs_in_16_bits`: a bit for each quad of the depth, set if some pair of
  /// its weights could overflow that. Eight more bytes may be read.
  const uint8_t* risks;
  /// One for each column.
  const int32_t* initial;
  /// Its rows are kStripColumns apart.
  int32_t* sums;
  /// Weights to fetch meanwhile, and by how many bytes that moves on with each quad of each tile.
  const int8_t* upcoming = nullptr;
  int64_t fetch_step = 0;
};

struct IntegerMicrokernel {
  std::string_view name;
  /// The columns of a vector.
  int64_t lanes;
  /// A tile has this many rows, and the vectors of one panel. The last panel may have fewer.
  int64_t tile_rows;
  int64_t panel_vectors;
  bool adds_pairs_in_16_bits;
  void (*multiply)(const IntegerTiles&);
  /// For depthwise convolutions: a segment holds one quad for each column, which meets only that column's.
  void (*multiply_columnwise)(const IntegerTiles&);
  /// Does this many multiply-adds of bytes, in registers alone: the peak that `multiply` is measured against.
  void (*spin)(int64_t products);

  int64_t panel_columns() const { return lanes * panel_vectors; }
};

/// Those that this processor runs on the vector target in use, best first.
std::vector<const IntegerMicrokernel*> integer_microkernels();

const IntegerMicrokernel& integer_microkernel();

/// For tests and benchmarks, like `force_vector_target`. With an empty name it is the best one again.
void force_integer_microkernel(const std::string& name);

}  // namespace skewline::cpu
