#include "backends/cpu/vector/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

// Along each axis, (a, b, c, d) becomes (a - c, b + c, c - b, b - d).
HWY_FLATTEN bool transform_input(const std::array<const float*, kWinogradPoints>& pixels, int64_t channels,
                                 float* out, int64_t stride) {
  Vec total = splat(0);
  for_each_vector(channels, [&](size_t i, auto io) HWY_ATTR {
    const auto emit_row = [&](int row, int first, int second, float sign) HWY_ATTR {
      const auto mixed = [&](int column) HWY_ATTR {
        return hn::MulAdd(io.load(pixels[4 * second + column] + i), splat(sign),
                          io.load(pixels[4 * first + column] + i));
      };
      const Vec a = mixed(0), b = mixed(1), c = mixed(2), d = mixed(3);
      float* to = out + 4 * row * stride + i;
      io.store(hn::Sub(a, c), to);
      io.store(hn::Add(b, c), to + stride);
      io.store(hn::Sub(c, b), to + 2 * stride);
      io.store(hn::Sub(b, d), to + 3 * stride);
      total = hn::Add(total, hn::Add(hn::Add(hn::Abs(a), hn::Abs(b)), hn::Add(hn::Abs(c), hn::Abs(d))));
    };
    emit_row(0, 0, 2, -1);
    emit_row(1, 1, 2, 1);
    emit_row(2, 2, 1, -1);
    emit_row(3, 1, 3, -1);
  });
  return hn::AllTrue(Floats(), hn::IsFinite(total));
}

// Along each axis, (a, b, c, d) becomes (a + b + c, b - c - d).
HWY_FLATTEN void transform_output(const float* points, int64_t stride, int64_t channels,
                                  const std::array<int64_t, 4>& offsets, const Finish& given, float* out) {
  const Finish finish = given;
  for_each_vector(channels, [&](size_t i, auto io) HWY_ATTR {
    const auto store = [&](Vec sum, int64_t offset) HWY_ATTR {
      if (offset < 0) return;
      if (finish.bias) sum = hn::Add(sum, io.load(finish.bias + i));
      if (finish.residual) sum = hn::Add(sum, io.load(finish.residual + offset + i));
      io.store(clamp(sum, finish.low, finish.high), out + offset + i);
    };
    const auto emit_row = [&](int row, float sign) HWY_ATTR {
      const auto mixed = [&](int column) HWY_ATTR {
        const float* top = points + (4 * row + column) * stride + i;
        return hn::MulAdd(hn::Add(io.load(top + 4 * stride), io.load(top + 8 * stride)), splat(sign),
                          io.load(top));
      };
      const Vec b = mixed(1), c = mixed(2);
      store(hn::Add(mixed(0), hn::Add(b, c)), offsets[2 * row]);
      store(hn::Sub(hn::Sub(b, c), mixed(3)), offsets[2 * row + 1]);
    };
    emit_row(0, 1);
    emit_row(1, -1);
  });
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(transform_input);
HWY_EXPORT(transform_output);

bool winograd_input(const std::array<const float*, kWinogradPoints>& pixels, int64_t channels, float* out,
                    int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(transform_input)(pixels, channels, out, stride);
}

void winograd_output(const float* points, int64_t stride, int64_t channels,
                     const std::array<int64_t, 4>& offsets, const Finish& finish, float* out) {
  HWY_DYNAMIC_DISPATCH(transform_output)(points, stride, channels, offsets, finish, out);
}

}  // namespace skewline::cpu
#endif
