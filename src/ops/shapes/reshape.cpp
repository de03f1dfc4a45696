#include "ops/shapes/reshape.h"

#include <algorithm>

#include "base/fail.h"

namespace skewline {
namespace {

/// Whether `follower` is 0 whenever `size` is.
bool vanishes_with(const Dim& follower, const Dim& size) {
  if (size.at_least(follower)) return true;
  if (follower.is_constant() || size.is_constant()) return false;
  // A constant factor of `size` does not change when it is 0.
  constexpr double kLargestFactor = 1 << 30;
  const double factor =
      std::clamp(size.estimate([](const std::string&) { return 1.0; }), 1.0, kLargestFactor);
  return Dim::divide_exactly(follower * static_cast<int64_t>(factor), size) ||
         Dim::broadcast(follower, size) == follower;
}

/// Whether a run in which `target[axis]` is 0 either fails or has a result of size 0 there.
bool zero_stays_zero(const Shape& data, const Shape& target, size_t axis, const NonzeroSizes& nonzero) {
  const Dim& size = target[axis];
  if (axis >= data.size() || vanishes_with(data[axis], size)) return true;
  // What is left are the runs that copy a size other than 0.
  const auto is_positive = [&](const Dim& other) {
    return nonzero.contains(other) || vanishes_with(data[axis], other);
  };
  bool another_is_zero = false;
  bool others_are_positive = true;
  for (size_t other = 0; other < target.size(); ++other) {
    if (other == axis) continue;
    const bool is_size = target[other].at_least(0);
    // Copying an axis that the data lacks is an error.
    const bool has_source = other < data.size();
    if (is_size && vanishes_with(target[other], size)) {
      if (!has_source) return true;
      another_is_zero |= vanishes_with(data[other], size);
    }
    others_are_positive &= is_size && (!has_source || is_positive(target[other]) || is_positive(data[other]));
  }
  // A -1 beside a 0 is an error, and so is a result with elements from data without.
  if (std::ranges::count(target, Dim(-1)) > 0) return another_is_zero;
  const auto empties = [&](const Dim& factor) { return vanishes_with(factor, size); };
  return others_are_positive && (std::ranges::any_of(data, empties) || empties(product(data)));
}

/// The size of axis `open` of `target` that makes it hold as many elements as `source`.
Dim remaining_size(Shape source, const Shape& target, size_t open) {
  Dim divisor = 1;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (axis == open) continue;
    if (target[axis] == 0) fail("-1 in shape {} is ambiguous, since another size is 0", to_string(target));
    // Sums cancel only as wholes, so equal sizes go first.
    const auto twin = std::ranges::find(source, target[axis]);
    if (twin != source.end())
      source.erase(twin);
    else
      divisor = divisor * target[axis];
  }
  const Dim total = product(source);
  if (const auto exact = Dim::divide_exactly(total, divisor)) return *exact;
  return divisor.is_constant() && total.at_least(0) ? Dim::floor_divide(total, divisor.value())
                                                    : Dim::unknown();
}

}  // namespace

void NonzeroSizes::learn_from(const Node& node) {
  if (!node.is_standard() || node.output_count() == 0 || !node.output()->shape) return;
  const Shape& result = *node.output()->shape;
  if (node.is("Conv")) {
    for (size_t axis = 2; axis < result.size(); ++axis) add(result[axis]);
  }
  const auto target = node.is("Reshape") ? OpView(node).dims("", 1) : std::nullopt;
  if (!target || target->size() != result.size() || std::ranges::count(*target, Dim(-1)) == 0) return;
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if ((*target)[axis] != -1) add(result[axis]);
  }
}

void NonzeroSizes::add(const Dim& size) {
  // Models have few such sizes, and the limit keeps each question cheap on those that have many.
  constexpr size_t kMostKnown = 32;
  if (size.is_constant() || known_.size() == kMostKnown || contains(size)) return;
  known_.push_back(size);
}

bool NonzeroSizes::contains(const Dim& size) const {
  if (size.is_constant()) return size.value() > 0;
  Dim rest = size;
  for (const Dim& known : known_) {
    if (vanishes_with(known, rest)) return true;
    while (const auto quotient = rest == 0 ? std::nullopt : Dim::divide_exactly(rest, known))
      rest = *quotient;
  }
  return rest.at_least(1);
}

std::optional<Shape> reshaped(const OpView& reshape, const NonzeroSizes& nonzero) {
  const Facts& data = reshape[0];
  const std::optional<Shape> target = reshape.dims("", 1);
  if (!target) return std::nullopt;
  const bool zero_copies = reshape.node.attributes.integer("allowzero", 0) == 0;
  Shape result = *target;
  std::optional<size_t> open;
  for (size_t axis = 0; axis < result.size(); ++axis) {
    Dim& size = result[axis];
    if (size == -1 && !open) {
      open = axis;
    } else if (size == 0 && zero_copies) {
      if (data.shape && axis >= data.shape->size())
        fail("shape {} copies an axis that {} lacks", to_string(*target), data.to_string());
      size = data.shape ? (*data.shape)[axis] : Dim::unknown();
    } else if (size.is_constant()) {
      if (size.value() < 0) fail("{} is not a shape", to_string(*target));
    } else {
      const bool is_literal =
          size.at_least(0) && (!zero_copies || nonzero.contains(size) ||
                               (data.shape && zero_stays_zero(*data.shape, *target, axis, nonzero)));
      if (!is_literal) size = Dim::unknown();
    }
  }
  // Whatever a lone unknown size says, the run fails unless it is the one that keeps the number of elements.
  const auto is_settled = [&](const Dim& size) { return nonzero.contains(size); };
  if (!open && std::ranges::count_if(result, is_settled) + 1 == std::ssize(result)) {
    const auto unsettled = std::ranges::find_if_not(result, is_settled);
    if (unsettled->is_unknown()) open = unsettled - result.begin();
  }
  if (open) result[*open] = data.shape ? remaining_size(*data.shape, result, *open) : Dim::unknown();
  if (data.shape) {
    const Dim before = product(*data.shape);
    const Dim after = product(result);
    if (before.is_constant() && after.is_constant() && before != after)
      fail("{} cannot take the shape {}", data.to_string(), to_string(*target));
  }
  return result;
}

}  // namespace skewline
