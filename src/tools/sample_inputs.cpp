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

/// A sign, an exponent that puts it between 1/8 and 2, and any fraction.
uint16_t draw_half(int fraction_bits, int bias, Random& random) {
  const uint64_t bits = random();
  return static_cast<uint16_t>((bits & 0x8000) | ((bias - (bits >> 16) % 4) << fraction_bits) |
                               (bits % (1U << fraction_bits)));
}

Tensor draw_tensor(DType dtype, const Sizes& shape, Random& random) {
  Tensor tensor(dtype, shape);
  std::normal_distribution<double> normal;
  if (dtype == DType::String) {
    std::vector<std::string> words(tensor.size());
    for (std::string& word : words) word = std::to_string(random() % 100);
    return Tensor::of_strings(shape, std::move(words));
  }
  if (dtype == DType::Float32 || dtype == DType::Complex64)
    fill<float>(tensor, [&] { return static_cast<float>(normal(random)); });
  else if (dtype == DType::Float64 || dtype == DType::Complex128)
    fill<double>(tensor, [&] { return normal(random); });
  else if (dtype == DType::Float16)
    fill<uint16_t>(tensor, [&] { return draw_half(10, 15, random); });
  else if (dtype == DType::BFloat16)
    fill<uint16_t>(tensor, [&] { return draw_half(7, 127, random); });
  else if (dtype == DType::Bool)
    fill<bool>(tensor, [&] { return random() % 2 == 0; });
  else if (dtype == DType::Int8 || dtype == DType::UInt8 || !is_integer(dtype))
    fill<uint8_t>(tensor, [&] { return static_cast<uint8_t>(random()); });
  else
    visit_builtin(dtype, [&]<class T>(T) {
      fill<T>(tensor, [&, first = true]() mutable {
        return static_cast<T>(std::exchange(first, false) || random() % 4 != 0);
      });
    });
  return tensor;
}

}  // namespace

Feed sample_inputs(const Signature& signature, const NamedSizes& sizes, uint64_t seed) {
  Random random(seed);
  Feed feed;
  for (const Port& port : signature.ports()) {
    if (port.fallback) continue;
    if (!port.declared.is_tensor() || !port.declared.shape)
      fail("input '{}' has no declared shape to draw values for; give inputs with --input", port.name);
    Sizes shape;
    for (const Dim& dim : *port.declared.shape)
      shape.push_back(dim.is_constant() ? dim.value() : sizes.at(*dim.name()));
    feed[port.name] = draw_tensor(port.declared.dtype, shape, random);
  }
  return feed;
}

}  // namespace skewline
