#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/winograd.h"

namespace skewline::cpu {

/// A view of 3x3 filters that are packed for Winograd's convolution: the panels of each point, then the gain
/// of each output, then a pixel of zeros. A bundle is one product: a group, or as many narrow ones as fill a
/// panel, with zeros between them. Filters of a volume count as flat ones that have the inputs of each plane
/// in turn.
struct WinogradFilters {
  static WeightLayout layout_of(const Sizes& filters, int64_t groups, int tile);

  explicit WinogradFilters(const PackedWeight& packed);

  /// `filters` are as the model has them. With several `planes`, there is one group.
  void pack(const std::byte* filters, int64_t planes, float* packed, ThreadPool& pool) const;

  WinogradForm form() const { return tile == 2 ? WinogradForm::Square2 : WinogradForm::Square4; }
  int side() const { return tile + 2; }
  int points() const { return side() * side(); }
  int64_t panels_offset(int64_t point, int64_t bundle) const {
    return (point * bundles + bundle) * floats_per_bundle;
  }
  int64_t gains_offset() const { return panels_offset(points(), 0); }
  int64_t zeros_offset() const { return gains_offset() + outputs; }

  /// Results along each side of a patch.
  int tile;
  int64_t groups;
  /// Of all groups.
  int64_t inputs;
  int64_t outputs;
  int64_t bundles;
  int64_t bundle_inputs;
  int64_t bundle_outputs;
  int64_t floats_per_bundle;
  const float* floats;
};

}  // namespace skewline::cpu
