#include "ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "base/fail.h"

// Each element follows from a key and its own place, so the number of threads changes nothing.
namespace skewline::cpu {
namespace {

/// Gives each run of a node a key. With a seed, every session has the same ones.
class Keys {
 public:
  explicit Keys(const Node& node) {
    const auto* seed = node.attributes.find<float>("seed");
    seed_ = seed ? std::bit_cast<uint32_t>(*seed) : uint64_t{std::random_device()()} << 32;
  }

  uint64_t next() { return random_bits(seed_, runs_++); }

 private:
  uint64_t seed_;
  uint64_t runs_ = 0;
};

/// From 0 to below 1, also once it is a T.
template <class T>
T uniform(uint64_t key, int64_t index) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>(random_bits(key, index) >> (64 - kDigits)) / static_cast<T>(uint64_t{1} << kDigits);
}

/// Box and Muller's transform makes two normal numbers of two uniform ones.
template <class T>
void draw_normal(uint64_t key, T mean, T scale, T* result, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i += 2) {
    const T radius = scale * std::sqrt(-2 * std::log(1 - uniform<T>(key, i)));
    const T angle = 2 * std::numbers::pi_v<T> * uniform<T>(key, i + 1);
    result[i] = mean + radius * std::cos(angle);
    if (i + 1 < end) result[i + 1] = mean + radius * std::sin(angle);
  }
}

Thunk plan_numbers(const Node& node, const Shapes& shapes, Keys& keys) {
  // It is even, so no pair of normal numbers is split.
  constexpr int64_t kLeastTask = 2048;
  const Attributes& given = node.attributes;
  const bool is_normal = node.type.starts_with("RandomNormal");
  const float offset = given.real(is_normal ? "mean" : "low", 0);
  const double scale =
      is_normal ? given.real("scale", 1) : static_cast<double>(given.real("high", 1)) - offset;
  return [=, &keys, dtype = node.output()->dtype, slot = shapes.slot(node.output()),
          count = shapes.count(node.output())](const Frame& frame) {
    const uint64_t key = keys.next();
    visit_among<float, double>(dtype, [&]<class T>(T) {
      T* result = frame.write<T>(slot);
      frame.pool().run_ranges(count, kLeastTask, [&](int64_t begin, int64_t end, int) {
        if (is_normal) return draw_normal<T>(key, offset, scale, result, begin, end);
        for (int64_t i = begin; i < end; ++i) result[i] = static_cast<T>(offset + scale * uniform<T>(key, i));
      });
    });
  };
}

Thunk plan_bernoulli(const Node& node, const Shapes& shapes, Keys& keys) {
  return [&keys, from = node.input(0)->dtype, to = node.output()->dtype, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output()), count = shapes.count(node.output())](const Frame& frame) {
    const uint64_t key = keys.next();
    const auto* narrow = from == DType::Float32 ? frame.read<float>(source) : nullptr;
    const auto* wide = narrow ? nullptr : frame.read<double>(source);
    visit_builtin(to, [&]<class T>(T) {
      for (int64_t i = 0; i < count; ++i)
        frame.write<T>(result)[i] = uniform<double>(key, i) < (narrow ? narrow[i] : wide[i]);
    });
  };
}

/// A class whose logarithm is not finite is never drawn.
void sum_up_chances(std::span<const float> logarithms, double* sums) {
  double largest = -INFINITY;
  for (const float x : logarithms) largest = std::isfinite(x) ? std::max<double>(largest, x) : largest;
  if (std::isinf(largest)) fail("no class has a finite logarithm of its chance");
  for (double sum = 0; const float x : logarithms)
    *sums++ = sum += std::isfinite(x) ? std::exp(x - largest) : 0;
}

Thunk plan_multinomial(const Node& node, const Shapes& shapes, Keys& keys) {
  return [&keys, dtype = node.output()->dtype, source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output()), classes = shapes.sizes(node.input(0))[1],
          sizes = shapes.sizes(node.output())](const Frame& frame) {
    const uint64_t key = keys.next();
    auto* sums = frame.device().scratch<double>(0, classes);
    visit_among<int32_t, int64_t>(dtype, [&]<class T>(T) {
      for (int64_t row = 0; row < sizes[0]; ++row) {
        sum_up_chances({frame.read<float>(source) + row * classes, static_cast<size_t>(classes)}, sums);
        for (int64_t i = row * sizes[1]; i < (row + 1) * sizes[1]; ++i) {
          const double drawn = uniform<double>(key, i) * sums[classes - 1];
          frame.write<T>(result)[i] =
              static_cast<T>(std::upper_bound(sums, sums + classes - 1, drawn) - sums);
        }
      }
    });
  };
}

template <Thunk (*plan)(const Node&, const Shapes&, Keys&)>
Kernel load_keys(Node& node, KernelWeights&) {
  return {[&node, keys = std::make_shared<Keys>(node)](const Shapes& shapes) {
    return plan(node, shapes, *keys);
  }};
}

bool draws_wide_floats(const Node& node) { return is_wide_float(node.output()->dtype); }

bool draws_builtin_type(const Node& node) {
  return has_wide_float_data(node) && visit_builtin(node.output()->dtype, [](auto) {});
}

bool draws_indices(const Node& node) { return has_only_float32(node) && is_index(node.output()->dtype); }

}  // namespace

std::vector<KernelInfo> random_kernels() {
  return {{{"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"},
           draws_wide_floats,
           load_keys<plan_numbers>},
          {{"Bernoulli"}, draws_builtin_type, load_keys<plan_bernoulli>},
          {{"Multinomial"}, draws_indices, load_keys<plan_multinomial>}};
}

}  // namespace skewline::cpu
