#include "backends/cpu/vector/boxes.h"

#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vector/boxes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skewline::cpu::HWY_NAMESPACE {

bool any_box_hides(std::span<const BoxList::Block> blocks, const Box& given, float overlap) {
  const Box box = given;
  const Vec area = splat(box.area());
  for (const BoxList::Block& block : blocks) {
    for (size_t first = 0; first < BoxList::Block::kBoxes; first += lanes()) {
      const auto shared_length = [&](size_t axis) HWY_ATTR {
        return hn::Sub(hn::Min(Whole::load(&block.high[axis][first]), splat(box.high[axis])),
                       hn::Max(Whole::load(&block.low[axis][first]), splat(box.low[axis])));
      };
      const Vec height = shared_length(0);
      const Vec width = shared_length(1);
      const auto meets = hn::Gt(hn::Min(height, width), splat(0));
      if (hn::AllFalse(Floats(), meets)) continue;
      // The choice also keeps the product from being fused, which would round otherwise at the threshold.
      const Vec shared = hn::IfThenElseZero(meets, hn::Mul(height, width));
      const Vec united = hn::Sub(hn::Add(area, Whole::load(&block.area[first])), shared);
      if (!hn::AllFalse(Floats(), hn::Gt(hn::Div(shared, united), splat(overlap)))) return true;
    }
  }
  return false;
}

}  // namespace skewline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skewline::cpu {

HWY_EXPORT(any_box_hides);

void BoxList::add(const Box& box) {
  const size_t place = size_++ % Block::kBoxes;
  Block& block = place == 0 ? blocks_.emplace_back() : blocks_.back();
  for (const size_t axis : {0, 1}) {
    block.low[axis][place] = box.low[axis];
    block.high[axis][place] = box.high[axis];
  }
  block.area[place] = box.area();
}

bool BoxList::hides(const Box& box, float overlap) const {
  return HWY_DYNAMIC_DISPATCH(any_box_hides)(blocks_, box, overlap);
}

}  // namespace skewline::cpu
#endif
