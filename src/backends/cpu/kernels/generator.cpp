#include "backends/cpu/kernel.h"
#include "backends/cpu/strided_copy.h"
#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

// Inference has worked these out already.
Step plan_sizes(const Node& node, const Shapes& shapes) {
  return [sizes = shapes.facts(node.output()).integers().value(), result = shapes.slot(node.output())](
             const Frame& frame) { std::ranges::copy(sizes, frame.write<int64_t>(result)); };
}

Step plan_constant_of_shape(const Node& node, const Shapes& shapes) {
  const auto* given = node.attributes.find<Tensor>("value");
  return [value = given ? *given : Tensor::of<float>({}, {0}), result = shapes.slot(node.output()),
          count = shapes.count(node.output())](const Frame& frame) {
    fill_elements(frame.write(result), value.bytes().data(), value.byte_size(), count);
  };
}

Step plan_range(const Node& node, const Shapes& shapes) {
  return
      [dtype = node.output()->dtype, start = shapes.slot(node.input(0)), delta = shapes.slot(node.input(2)),
       result = shapes.slot(node.output()), count = shapes.count(node.output())](const Frame& frame) {
        visit_among<float, int32_t, int64_t>(dtype, [&]<class T>(T) {
          // Unsigned, since the product may overflow although the sum cannot.
          using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
          const auto first = static_cast<Wide>(*frame.read<T>(start));
          const auto step = static_cast<Wide>(*frame.read<T>(delta));
          for (int64_t i = 0; i < count; ++i)
            frame.write<T>(result)[i] = static_cast<T>(first + static_cast<Wide>(i) * step);
        });
      };
}

bool has_plain_result(const Node& node) { return is_byte_sized(node.output()->dtype); }
bool has_common_type(const Node& node) { return is_float32(node.input(0)) || is_index(node.input(0)->dtype); }

}  // namespace

std::vector<KernelInfo> generator_kernels() {
  return {
      {{"Shape", "Size"}, has_plain_result, load_nothing<plan_sizes>},
      {{"ConstantOfShape"}, has_plain_result, load_nothing<plan_constant_of_shape>},
      {{"Range"}, has_common_type, load_nothing<plan_range>},
  };
}

}  // namespace skewline::cpu
