#include "rewrite/rules/channel_map.h"

#include <cmath>

#include "ir/elements.h"
#include "ops/axes.h"

namespace skewline {
namespace {

std::optional<ChannelMap> batch_norm_map(const Node& node) {
  if (node.output_count() != 1 || node.attributes.integer("training_mode", 0) != 0 ||
      node.attributes.integer("spatial", 1) != 1)
    return std::nullopt;
  std::vector<std::vector<double>> parameters;
  for (size_t slot = 1; slot <= 4; ++slot) {
    const Value& parameter = *node.input(slot);
    if (!parameter.is_constant() || parameter.shape != Shape{node.input(0)->dim(1)}) return std::nullopt;
    parameters.push_back(numbers_of(parameter.tensor).value());
  }
  ChannelMap map{parameters[0], parameters[1], node.input(2)->is_initializer};
  for (size_t c = 0; c < map.scale.size(); ++c) {
    map.scale[c] /= std::sqrt(parameters[3][c] + node.attributes.real("epsilon", 1e-5F));
    map.shift[c] -= parameters[2][c] * map.scale[c];
  }
  return map;
}

}  // namespace

bool ChannelMap::is_finite() const {
  const auto finite = [](double x) { return std::isfinite(static_cast<float>(x)); };
  return std::ranges::all_of(scale, finite) && std::ranges::all_of(shift, finite);
}

std::optional<std::vector<double>> per_channel(const Value& operand, const Value& data) {
  if (!operand.is_constant() || !data.dim(1).is_constant() || !broadcasts_into(operand, data))
    return std::nullopt;
  const int64_t channels = data.dim(1).value();
  const int axis = operand.rank() - data.rank() + 1;
  if (operand.tensor.size() != 1 &&
      (axis < 0 || operand.tensor.size() != channels || operand.dim(axis) != channels))
    return std::nullopt;
  auto numbers = numbers_of(operand.tensor);
  if (numbers) numbers->resize(channels, numbers->front());
  return numbers;
}

std::optional<ChannelMap> channel_map(const Node& node, size_t slot) {
  if (node.input(slot)->rank() < 2) return std::nullopt;
  if (node.is("BatchNormalization")) return slot == 0 ? batch_norm_map(node) : std::nullopt;
  auto numbers = per_channel(*node.input(1 - slot), *node.input(slot));
  if (!numbers || (slot == 1 && (node.is("Sub") || node.is("Div")))) return std::nullopt;
  for (double& number : *numbers) number = node.is("Sub") ? -number : node.is("Div") ? 1 / number : number;
  if (node.is("Mul") || node.is("Div")) return ChannelMap{*numbers, std::vector<double>(numbers->size(), 0)};
  const Value& term = *node.input(1 - slot);
  return ChannelMap{std::vector<double>(numbers->size(), 1), *numbers,
                    term.is_initializer && term.rank() > 0};
}

}  // namespace skewline
