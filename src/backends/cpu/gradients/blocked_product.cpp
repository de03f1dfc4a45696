// The gradient of a MatMulNBits's data. Its weights become floats a block at a time, in the cache.
#include <algorithm>

#include "backends/cpu/gradients/gradient_kernels.h"
#include "backends/cpu/vector/gemm.h"

namespace skewline::cpu {
namespace {

/// Every block of weights is a whole number of these runs.
constexpr int64_t kCodeRun = 16;
constexpr int64_t kColumnsAtOnce = 96;
constexpr int64_t kDepthAtOnce = 256;

template <int bits>
int code_at(const uint8_t* bytes, int64_t index) {
  constexpr int kPerByte = 8 / bits;
  return bytes[index / kPerByte] >> index % kPerByte * bits & ((1 << bits) - 1);
}

template <int bits>
void widen_run(const uint8_t* __restrict bytes, int zero, float scale, float* __restrict out) {
  constexpr int kPerByte = 8 / bits;
  std::array<int, kCodeRun> codes;
#pragma GCC unroll 16
  for (int index = 0; index < kCodeRun; ++index)
    codes[index] = bytes[index / kPerByte] >> index % kPerByte * bits & ((1 << bits) - 1);
  for (int index = 0; index < kCodeRun; ++index) out[index] = static_cast<float>(codes[index] - zero) * scale;
}

template <int bits>
class BlockedProductGradient {
 public:
  BlockedProductGradient(const Node& node, const Shapes& shapes)
      : gradient_(shapes.slot(node.input(0))),
        codes_(shapes.slot(node.input(1))),
        scales_(shapes.slot(node.input(2))),
        zeros_(shapes.slot(node.input(3))),
        result_(shapes.slot(node.output())),
        depth_(node.attributes.integer("N", 0)),
        columns_(node.attributes.integer("K", 0)),
        block_(node.attributes.integer("block_size", 0)),
        blocks_(divide_up(columns_, block_)),
        rows_(shapes.count(node.output()) / columns_) {}

  void operator()(const Frame& frame) const {
    frame.pool().run(divide_up(columns_, kColumnsAtOnce), [&](int64_t task, int worker) {
      const int64_t column = task * kColumnsAtOnce;
      const int64_t columns = std::min(kColumnsAtOnce, columns_ - column);
      auto* dense = frame.device().scratch<float>(worker, 2 * kDepthAtOnce * kColumnsAtOnce);
      float* panels = dense + kDepthAtOnce * kColumnsAtOnce;
      float* result = frame.write<float>(result_) + column;
      for (int64_t start = 0; start < depth_; start += kDepthAtOnce) {
        const int64_t depth = std::min(kDepthAtOnce, depth_ - start);
        widen(frame, start, depth, column, columns, dense);
        pack_panels({reinterpret_cast<const std::byte*>(dense), depth, columns, kColumnsAtOnce, 1}, panels);
        gemm({frame.read<float>(gradient_) + start,
              depth_,
              panels,
              result,
              columns_,
              rows_,
              columns,
              depth,
              {nullptr, start == 0 ? nullptr : result}});
      }
    });
  }

 private:
  void widen(const Frame& frame, int64_t first_row, int64_t rows, int64_t column, int64_t columns,
             float* dense) const {
    const auto* codes = reinterpret_cast<const uint8_t*>(frame.bytes(codes_));
    const auto* scales = frame.read<float>(scales_);
    const auto* zeros = frame.read<uint8_t>(zeros_);
    const int64_t zero_bytes = divide_up<int64_t>(blocks_ * bits, 8);
    for (int64_t offset = 0; offset < columns; offset += kCodeRun) {
      const int64_t block = (column + offset) / block_;
      for (int64_t row = first_row; row < first_row + rows; ++row) {
        widen_run<bits>(codes + (row * blocks_ * block_ + column + offset) * bits / 8,
                        zeros ? code_at<bits>(zeros + row * zero_bytes, block) : 1 << (bits - 1),
                        scales[row * blocks_ + block], dense + (row - first_row) * kColumnsAtOnce + offset);
      }
    }
  }

  Slot gradient_;
  Slot codes_;
  Slot scales_;
  Slot zeros_;
  Slot result_;
  int64_t depth_;
  int64_t columns_;
  int64_t block_;
  int64_t blocks_;
  int64_t rows_;
};

}  // namespace

Thunk plan_blocked_product_gradient(const Node& node, const Shapes& shapes) {
  const int64_t bits = node.attributes.integer("bits", 4);
  if (bits == 2) return BlockedProductGradient<2>(node, shapes);
  if (bits == 4) return BlockedProductGradient<4>(node, shapes);
  return BlockedProductGradient<8>(node, shapes);
}

}  // namespace skewline::cpu
