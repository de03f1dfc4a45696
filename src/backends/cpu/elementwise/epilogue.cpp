#include "backends/cpu/elementwise/epilogue.h"

#include "backends/cpu/elementwise/element_ops.h"

namespace skewline::cpu {

Epilogue::Epilogue(std::span<const Node* const> nodes, const Value* product, const Value* bias,
                   const Shapes& shapes)
    : bias_(shapes.slot(bias)) {
  if (const Value* result = nodes.empty() ? product : nodes.back()->output(); !shapes.is_dense(result))
    gap_ = shapes.pitch(result).value() - shapes.sizes(result).back();
  const Value* seed = take_prefix(nodes, product, shapes);
  if (!nodes.empty()) rest_.emplace(nodes, seed, shapes);
}

const Value* Epilogue::take_prefix(std::span<const Node* const>& nodes, const Value* product,
                                   const Shapes& shapes) {
  const Sizes result = shapes.sizes(product);
  const Value* current = product;
  for (; !nodes.empty() && current->sole_user() == nodes.front() && !result.empty();
       nodes = nodes.subspan(1)) {
    const Node& node = *nodes.front();
    if (const auto bounds = node.input(0) == current ? clamp_bounds(node) : std::nullopt) {
      bounds_ = *bounds;
      nodes = nodes.subspan(1);
      return node.output();
    }
    if (!node.is("Add") || residual_ != kNoSlot) break;
    const Value* term = node.input(node.input(0) == current ? 1 : 0);
    const Sizes sizes = shapes.sizes(term);
    // In registers, a residual is laid out like the result.
    if (sizes == result && gap_ == 0)
      residual_ = shapes.slot(term);
    else if (bias_ == kNoSlot && !sizes.empty() && sizes.back() == result.back() &&
             element_count(sizes) == result.back())
      bias_ = shapes.slot(term);
    else
      break;
    current = node.output();
  }
  return current;
}

Finish Epilogue::finish(const Frame& frame, int64_t offset, int64_t column) const {
  return {bias_ == kNoSlot ? nullptr : frame.read<float>(bias_) + column,
          residual_ == kNoSlot ? nullptr : frame.read<float>(residual_) + offset, bounds_[0], bounds_[1]};
}

void Epilogue::complete(const Frame& frame, int64_t offset, int64_t rows, int64_t columns, int64_t width,
                        float* block) const {
  if (rest_) rest_->run_rows(frame, offset, rows, columns, width, pitch(width), block);
}

}  // namespace skewline::cpu
