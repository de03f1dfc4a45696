#include "ir/elements.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

double from_float16(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const int fraction = bits & 0x3ff;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0x1f) magnitude = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  return bits & 0x8000 ? -magnitude : magnitude;
}

double from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <class Number>
bool widen(const Tensor& tensor, std::vector<Number>& numbers) {
  return visit_builtin(tensor.dtype(), [&]<class T>(T) {
    // A bool in a file may be any byte.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    const auto* elements = static_cast<const Stored*>(TensorStorage::aligned(tensor));
    numbers.resize(tensor.size());
    for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = static_cast<Number>(static_cast<T>(elements[i]));
  });
}

}  // namespace

std::vector<int64_t> integers_of(const Tensor& tensor) {
  if (!is_integer(tensor.dtype()) && tensor.dtype() != DType::Bool) {
    fail("expected integers, but the tensor holds {}", name_of(tensor.dtype()));
  }
  std::vector<int64_t> integers;
  widen(tensor, integers);
  return integers;
}

std::optional<std::vector<double>> numbers_of(const Tensor& tensor) {
  std::vector<double> numbers;
  if (widen(tensor, numbers)) return numbers;
  if (!is_float(tensor.dtype())) return std::nullopt;
  const auto* bits = static_cast<const uint16_t*>(TensorStorage::aligned(tensor));
  numbers.resize(tensor.size());
  std::transform(bits, bits + tensor.size(), numbers.begin(),
                 tensor.dtype() == DType::Float16 ? from_float16 : from_bfloat16);
  return numbers;
}

std::optional<double> single_number(const Tensor& tensor) {
  if (!tensor || tensor.size() != 1) return std::nullopt;
  const auto numbers = numbers_of(tensor);
  return numbers ? std::optional(numbers->front()) : std::nullopt;
}

Tensor integer_tensor(DType dtype, Sizes shape, const std::vector<int64_t>& elements) {
  Tensor tensor;
  const bool known = visit_builtin(dtype, [&]<class T>(T) {
    tensor = Tensor::of<T>(std::move(shape), std::vector<T>(elements.begin(), elements.end()));
  });
  if (!known) fail("cannot make integers of type {}", name_of(dtype));
  return tensor;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (TensorStorage::identity(a) == TensorStorage::identity(b) || a.size() == 0) return true;
  if (a.dtype() == DType::String) return a.strings() == b.strings();
  const Tensor left = TensorStorage::transient(a);
  const Tensor right = TensorStorage::transient(b);
  return std::memcmp(left.bytes().data(), right.bytes().data(), a.byte_size()) == 0;
}

size_t fingerprint(const Tensor& tensor) {
  constexpr size_t kSample = 1024;
  auto hash = static_cast<size_t>(tensor.dtype());
  const auto mix = [&](size_t part) { hash = (hash ^ part) * 0x9e3779b97f4a7c15 + 1; };
  for (const int64_t size : tensor.shape()) mix(size);
  if (tensor.dtype() == DType::String) {
    for (const std::string& element : tensor.strings()) mix(std::hash<std::string>{}(element));
    return hash;
  }
  const Tensor source = TensorStorage::transient(tensor);
  const std::string_view bytes(reinterpret_cast<const char*>(source.bytes().data()), source.byte_size());
  mix(std::hash<std::string_view>{}(bytes.substr(0, kSample)));
  if (bytes.size() > kSample) mix(std::hash<std::string_view>{}(bytes.substr(bytes.size() - kSample)));
  return hash;
}

}  // namespace skewline
