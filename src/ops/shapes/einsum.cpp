#include "ops/shapes/einsum.h"

#include <map>

#include "base/fail.h"
#include "ops/axes.h"

namespace skewline {
namespace {

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kArrow = "->";

int64_t letter_count(std::string_view term) {
  return std::ssize(term) - (term.find(kEllipsis) == std::string_view::npos ? 0 : std::ssize(kEllipsis));
}

Ints labels_of(std::string_view term, int64_t ellipsis_rank) {
  const size_t ellipsis = term.find(kEllipsis);
  Ints labels;
  for (size_t place = 0; place < term.size(); ++place) {
    const char letter = term[place];
    if (place == ellipsis) {
      for (int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      place += kEllipsis.size() - 1;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail("'{}' is no term of an equation", term);
    }
  }
  return labels;
}

/// The size of each label. Operands broadcast against each other, but a diagonal must be square.
std::map<int64_t, Dim> label_sizes(const OpView& op, const EinsumLabels& labels) {
  std::map<int64_t, Dim> sizes;
  for (size_t slot = 0; slot < labels.operands.size(); ++slot) {
    const Ints& own = labels.operands[slot];
    for (int axis = 0; axis < op[slot].rank(); ++axis) {
      const Dim& size = op[slot].dim(axis);
      if (size.differs_from(op[slot].dim(std::ranges::find(own, own[axis]) - own.begin())))
        fail("{} has no such diagonal", op[slot].to_string());
      Dim& common = sizes.try_emplace(own[axis], 1).first->second;
      common = Dim::broadcast(common, size);
    }
  }
  return sizes;
}

void einsum(const OpView& op, std::span<Facts> out) {
  out[0].dtype = op[0].dtype;
  const auto labels = einsum_labels(op);
  if (!labels) return;
  const std::map<int64_t, Dim> sizes = label_sizes(op, *labels);
  out[0].shape.emplace();
  for (const int64_t label : labels->result) out[0].shape->push_back(sizes.at(label));
}

Dim einsum_flops(const OpView& op, const Facts&) {
  const auto labels = einsum_labels(op);
  if (!labels) return Dim::unknown();
  Dim flops = 2;
  for (const auto& [label, size] : label_sizes(op, *labels)) flops = flops * size;
  return flops;
}

}  // namespace

std::optional<EinsumLabels> einsum_labels(const OpView& op) {
  std::string equation = op.node.attributes.string("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find(kArrow);
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::cmp_not_equal(std::ranges::count(terms, ',') + 1, op.input_count()))
    fail("the equation '{}' is not for {} operands", equation, op.input_count());

  EinsumLabels labels;
  std::map<int64_t, int> counts;
  int64_t ellipsis_rank = 0;
  for (size_t slot = 0; slot < op.input_count(); ++slot) {
    if (!op[slot].shape) return std::nullopt;
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int64_t unnamed = op[slot].rank() - letter_count(term);
    const Ints& own = labels.operands.emplace_back(labels_of(term, unnamed));
    if (std::ssize(own) != op[slot].rank()) fail("'{}' does not fit {}", term, op[slot].to_string());
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    for (const int64_t label : own) ++counts[label];
  }

  if (arrow == std::string::npos) {
    for (const auto& [label, count] : counts) {
      if (label < 0 || count == 1) labels.result.push_back(label);
    }
    return labels;
  }
  labels.result = labels_of(std::string_view(equation).substr(arrow + kArrow.size()), ellipsis_rank);
  for (const int64_t label : labels.result) {
    if (counts.erase(label) == 0) fail("the result of '{}' repeats a label, or has a new one", equation);
  }
  return labels;
}

std::vector<OpInfo> einsum_ops() { return {{.type = "Einsum", .infer = einsum, .flops = einsum_flops}}; }

}  // namespace skewline
