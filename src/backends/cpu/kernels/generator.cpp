#include <cstring>
#include <ranges>

#include "backends/cpu/kernels/element_types.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/movement/strided_copy.h"
#include "base/text.h"
#include "ops/axes.h"
#include "ops/checks.h"
#include "ops/random.h"

namespace skewline::cpu {
namespace {

// Inference has worked these out already.
Thunk plan_sizes(const Node& node, const Shapes& shapes) {
  return [sizes = shapes.facts(node.output()).integers().value(), result = shapes.slot(node.output())](
             const Frame& frame) { std::ranges::copy(sizes, frame.write<int64_t>(result)); };
}

Thunk plan_constant_of_shape(const Node& node, const Shapes& shapes) {
  const auto* given = node.attributes.find<Tensor>("value");
  return [value = given ? *given : Tensor::of<float>({}, {0}), result = shapes.slot(node.output()),
          count = shapes.count(node.output())](const Frame& frame) {
    fill_elements(frame.write(result), value.bytes().data(), value.byte_size(), count);
  };
}

Thunk plan_range(const Node& node, const Shapes& shapes) {
  return
      [dtype = node.output()->dtype, start = shapes.slot(node.input(0)), delta = shapes.slot(node.input(2)),
       result = shapes.slot(node.output()), count = shapes.count(node.output())](const Frame& frame) {
        visit_numeric(dtype, [&]<class T>(T) {
          // Unsigned, since the product may overflow although the sum cannot.
          using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
          const auto first = static_cast<Wide>(*frame.read<T>(start));
          const auto step = static_cast<Wide>(*frame.read<T>(delta));
          for (int64_t i = 0; i < count; ++i)
            frame.write<T>(result)[i] = static_cast<T>(first + static_cast<Wide>(i) * step);
        });
      };
}

// An index that is out of range leaves its whole line off.
Thunk plan_one_hot(const Node& node, const Shapes& shapes) {
  const Sizes sizes = shapes.sizes(node.output());
  const int64_t axis = resolve_axis(node.attributes.integer("axis", -1), std::ssize(sizes));
  return [depth = sizes[axis], inner = volume(sizes, axis + 1), count = shapes.count(node.input(0)),
          dtype = node.input(0)->dtype, width = element_size(node.output()->dtype),
          indices = shapes.slot(node.input(0)), values = shapes.slot(node.input(2)),
          result = shapes.slot(node.output())](const Frame& frame) {
    fill_elements(frame.write(result), frame.bytes(values), width, count * depth);
    visit_numeric(dtype, [&]<class T>(T) {
      const T* data = frame.read<T>(indices);
      for (int64_t i = 0; i < count; ++i) {
        const auto given = static_cast<double>(data[i]);
        if (!(given > static_cast<double>(-depth - 1) && given < static_cast<double>(depth))) continue;
        const int64_t index = (static_cast<int64_t>(given) + depth) % depth;
        std::memcpy(frame.write(result) + ((i / inner * depth + index) * inner + i % inner) * width,
                    frame.bytes(values) + width, width);
      }
    });
  };
}

Thunk plan_positive_sizes(const Node& node, const Shapes& shapes) {
  return [first = node.attributes.integer("first", 0), complaint = node.attributes.string("complaint", ""),
          count = shapes.count(node.output()), source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    const std::span sizes(frame.read<int64_t>(source), count);
    if (std::ranges::any_of(sizes | std::views::drop(first),
                            [](int64_t size) { return size < 1 || size > INT32_MAX; }))
      fail("{} [{}]", complaint, join(sizes));
    std::ranges::copy(sizes, frame.write<int64_t>(result));
  };
}

// Each 64 bits serve two elements.
Thunk plan_dropout_mask(const Node& node, const Shapes& shapes) {
  if (shapes.count(node.input(2)) != 1)
    fail("its ratio has {} elements, not one", shapes.count(node.input(2)));
  return [key_slot = shapes.slot(node.input(1)), ratio_slot = shapes.slot(node.input(2)),
          result = shapes.slot(node.output()), count = shapes.count(node.output()),
          stream = node.attributes.integer("stream", 0)](const Frame& frame) {
    const float ratio = *frame.read<float>(ratio_slot);
    if (!(ratio >= 0 && ratio < 1)) fail("its ratio is {}, but must be at least 0 and below 1", ratio);
    const auto threshold = static_cast<uint32_t>(ratio * 0x1p32);
    const uint64_t key = random_bits(*frame.read<int64_t>(key_slot), stream);
    auto* kept = frame.write<uint8_t>(result);
    frame.pool().run_ranges(count, kParallelElements, [=](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; i += 2) {
        const uint64_t bits = random_bits(key, i / 2);
        kept[i] = static_cast<uint32_t>(bits) >= threshold;
        if (i + 1 < end) kept[i + 1] = bits >> 32 >= threshold;
      }
    });
  };
}

bool has_plain_result(const Node& node) { return is_byte_sized(node.output()->dtype); }

}  // namespace

std::vector<KernelInfo> generator_kernels() {
  return {
      {{"Shape", "Size"}, has_plain_result, load_nothing<plan_sizes>},
      {{"ConstantOfShape"}, has_plain_result, load_nothing<plan_constant_of_shape>},
      {{"Range"}, has_numeric_data, load_nothing<plan_range>},
      {{"OneHot"}, has_numeric_data, load_nothing<plan_one_hot>},
      {{kPositiveSizes}, has_plain_result, load_nothing<plan_positive_sizes>},
      {{kDropoutMask}, has_plain_result, load_nothing<plan_dropout_mask>},
  };
}

}  // namespace skewline::cpu
