#include "ops/families/recode.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "ir/dtype.h"

// Conversions for the types of eight bits and fewer that have no arithmetic, and between bit patterns.
namespace skewline::cpu {
namespace {

/// A float with a sign, an exponent and a mantissa.
struct Minifloat {
  DType dtype;
  int mantissa_bits;
  int bias;
  /// The codes of the largest finite number, of what overflows, and of NaN.
  unsigned largest;
  unsigned overflow;
  unsigned nan;

  unsigned sign() const { return 1U << (bit_width(dtype) - 1); }
  /// Such a type has one zero, and its NaN is where the other would be.
  bool has_unsigned_zero() const { return overflow == sign(); }

  float decode(unsigned code) const {
    const unsigned magnitude = code & (sign() - 1);
    const auto exponent = static_cast<int>(magnitude >> mantissa_bits);
    const unsigned unit = 1U << mantissa_bits;
    float value = std::ldexp(static_cast<float>(magnitude % unit + (exponent > 0 ? unit : 0)),
                             std::max(exponent, 1) - bias - mantissa_bits);
    if (magnitude > largest) value = magnitude == overflow && overflow != nan ? INFINITY : NAN;
    if (code == sign() && has_unsigned_zero()) return NAN;
    return code >= sign() ? -value : value;
  }

  /// Rounds to the nearest, and a tie to even.
  unsigned encode(double x, bool saturates) const {
    const unsigned sign_bit = std::signbit(x) ? sign() : 0;
    if (std::isnan(x)) return sign_bit | nan;
    const double magnitude = std::min(std::abs(x), 0x1p20);
    const int exponent = std::ilogb(std::max(magnitude, std::ldexp(1.0, 1 - bias)));
    const unsigned code =
        ((exponent + bias - 1) << mantissa_bits) +
        static_cast<unsigned>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
    if (code > largest) return sign_bit | (saturates ? largest : overflow);
    return code == 0 && has_unsigned_zero() ? 0 : sign_bit | code;
  }
};

/// Float4 has no NaN, which becomes -0 as in ONNX's reference.
constexpr auto kMinifloats = std::to_array<Minifloat>({
    {DType::Float8E4M3FN, 3, 7, 0x7e, 0x7f, 0x7f},
    {DType::Float8E4M3FNUZ, 3, 8, 0x7f, 0x80, 0x80},
    {DType::Float8E5M2, 2, 15, 0x7b, 0x7c, 0x7e},
    {DType::Float8E5M2FNUZ, 2, 16, 0x7f, 0x80, 0x80},
    {DType::Float4E2M1, 1, 1, 0x7, 0x7, 0x8},
});

class Codec {
 public:
  Codec(DType dtype, const Attributes& attributes)
      : dtype_(dtype),
        minifloat_(std::ranges::find(kMinifloats, dtype, &Minifloat::dtype)),
        saturates_(attributes.integer("saturate", 1) != 0),
        rounding_(attributes.string("round_mode", "up")) {}

  float decode(unsigned code) const {
    if (minifloat_ != kMinifloats.end()) return minifloat_->decode(code);
    if (dtype_ == DType::Float8E8M0)
      return code == kNoPower ? NAN : std::ldexp(1.0F, static_cast<int>(code) - kPowerBias);
    const bool is_negative = (dtype_ == DType::Int4 || dtype_ == DType::Int2) && 2 * code >= codes();
    return static_cast<float>(code) - static_cast<float>(is_negative ? codes() : 0);
  }

  /// An integer is rounded, and keeps its low bits.
  unsigned encode(double x) const {
    if (minifloat_ != kMinifloats.end()) return minifloat_->encode(x, saturates_);
    if (dtype_ == DType::Float8E8M0) return encode_power(std::abs(x));
    return std::isfinite(x) ? static_cast<unsigned>(std::fmod(std::nearbyint(x), codes()) + codes()) % codes()
                            : 0;
  }

  unsigned codes() const { return 1U << bit_width(dtype_); }

 private:
  static constexpr int kPowerBias = 127;
  static constexpr unsigned kNoPower = 0xff;

  unsigned encode_power(double x) const {
    const double held = std::clamp(x, 0x1p-127, 0x1p127);
    if (std::isnan(x) || (held != x && !saturates_)) return kNoPower;
    const int exponent = std::ilogb(held);
    const double mantissa = std::ldexp(held, -exponent);
    const bool goes_up = rounding_ == "up" ? mantissa > 1 : rounding_ == "nearest" && mantissa >= 1.5;
    return exponent + kPowerBias + (goes_up ? 1 : 0);
  }

  DType dtype_;
  const Minifloat* minifloat_;
  bool saturates_;
  std::string rounding_;
};

Thunk plan_recode(const Node& node, const Shapes& shapes) {
  const bool decodes = is_float32(node.output());
  const DType narrow = (decodes ? node.input(0) : node.output())->dtype;
  const Codec codec(narrow, node.attributes);
  std::vector<float> table;
  for (unsigned code = 0; decodes && code < codec.codes(); ++code) table.push_back(codec.decode(code));
  return [=, bits = bit_width(narrow), count = shapes.count(node.output()),
          source = shapes.slot(node.input(0)), result = shapes.slot(node.output())](const Frame& frame) {
    // A range starts at a multiple of the grain, and so on a whole byte.
    frame.pool().run_ranges(count, kParallelElements, [&](int64_t begin, int64_t end, int) {
      const auto* codes = decodes ? frame.read<uint8_t>(source) : nullptr;
      const auto* numbers = decodes ? nullptr : frame.read<double>(source);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t shift = index * bits % 8;
        if (decodes) {
          frame.write<float>(result)[index] = table[(codes[index * bits / 8] >> shift) & (table.size() - 1)];
        } else {
          uint8_t& byte = frame.write<uint8_t>(result)[index * bits / 8];
          byte = static_cast<uint8_t>((shift > 0 ? byte : 0) | codec.encode(numbers[index]) << shift);
        }
      }
    });
  };
}

Thunk plan_bit_cast(const Node& node, const Shapes& shapes) {
  return [size = byte_count(node.output()->dtype, shapes.count(node.output())),
          source = shapes.slot(node.input(0)), result = shapes.slot(node.output())](const Frame& frame) {
    std::memcpy(frame.write(result), frame.bytes(source), size);
  };
}

}  // namespace

std::vector<KernelInfo> recode_kernels() {
  constexpr auto kAlways = [](const Node&) { return true; };
  return {{{kRecode}, kAlways, load_nothing<plan_recode>},
          {{"BitCast"}, kAlways, load_nothing<plan_bit_cast>}};
}

}  // namespace skewline::cpu
