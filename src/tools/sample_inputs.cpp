#include "tools/sample_inputs.h"

#include <bit>
#include <cstring>
#include <random>

#include "base/fail.h"
#include "ir/dtype.h"

namespace skewline {
namespace {

using Random = std::mt19937_64;

template <class T, class Draw>
void fill(Tensor& tensor, Draw draw) {
  std::generate_n(reinterpret_cast<T*>(tensor.mutable_bytes().data()), tensor.byte_size() / sizeof(T), draw);
}

/// A sign, an exponent that puts it between 1/8 and 2 times the scale, and any fraction.
uint16_t draw_half(int fraction_bits, int bias, const Spread& spread, Random& random) {
  const uint64_t bits = random();
  const uint64_t exponent = bias + std::countr_zero(static_cast<unsigned>(spread.scale)) - (bits >> 16) % 4;
  return static_cast<uint16_t>((spread.is_positive ? 0 : bits & 0x8000) | (exponent << fraction_bits) |
                               (bits % (1U << fraction_bits)));
}

Tensor draw_tensor(DType dtype, const Sizes& shape, const Spread& spread, Random& random) {
  Tensor tensor(dtype, shape);
  std::normal_distribution<double> normal(0, spread.scale);
  const auto real = [&] { return spread.is_positive ? std::abs(normal(random)) : normal(random); };
  std::uniform_int_distribution<int> integer(is_signed_integer(dtype) ? spread.least_integer : 0,
                                             spread.most_integer);
  if (dtype == DType::String) {
    std::vector<std::string> words(tensor.size());
    for (std::string& word : words) word = std::to_string(random() % 100);
    return Tensor::of_strings(shape, std::move(words));
  }
  if (dtype == DType::Float32 || dtype == DType::Complex64)
    fill<float>(tensor, [&] { return static_cast<float>(real()); });
  else if (dtype == DType::Float64 || dtype == DType::Complex128)
    fill<double>(tensor, real);
  else if (dtype == DType::Float16)
    fill<uint16_t>(tensor, [&] { return draw_half(10, 15, spread, random); });
  else if (dtype == DType::BFloat16)
    fill<uint16_t>(tensor, [&] { return draw_half(7, 127, spread, random); });
  else if (dtype == DType::Bool)
    fill<bool>(tensor, [&] { return random() % 2 == 0; });
  else if (dtype == DType::Int8 || dtype == DType::UInt8 || !is_integer(dtype))
    fill<uint8_t>(tensor, [&] { return static_cast<uint8_t>(random()); });
  else
    visit_builtin(dtype, [&]<class T>(T) {
      fill<T>(tensor, [&, first = true]() mutable {
        if (spread.most_integer > 1) return static_cast<T>(integer(random));
        return static_cast<T>(std::exchange(first, false) || random() % 4 != 0);
      });
    });
  return tensor;
}

}  // namespace

Feed sample_inputs(const Signature& signature, const NamedSizes& sizes, uint64_t seed, const Spread& spread) {
  Random random(seed);
  Feed feed;
  for (const Port& port : signature.ports()) {
    if (port.fallback) continue;
    if (!port.declared.is_tensor() || !port.declared.shape)
      fail("input '{}' has no declared shape to draw values for; give inputs with --input", port.name);
    Sizes shape;
    for (const Dim& dim : *port.declared.shape)
      shape.push_back(dim.is_constant() ? dim.value() : sizes.at(*dim.name()));
    feed[port.name] = draw_tensor(port.declared.dtype, shape, spread, random);
  }
  return feed;
}

}  // namespace skewline
