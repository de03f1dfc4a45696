#include "outline/scores.h"

#include <algorithm>
#include <cmath>

namespace skewline {

void score_by_value(const Sequence& sequence, int begin, std::span<double> scores) {
  for (int last = 0; last < std::ssize(scores); ++last)
    scores[last] = sequence.value(begin, begin + last + 1);
}

void score_by_traffic(const Sequence& sequence, int begin, std::span<double> scores) {
  double score = 0;
  for (int node = begin; node < begin + std::ssize(scores); ++node) {
    const std::span<const int> inputs = sequence.inputs(node);
    double bytes = 0;
    for (auto input = inputs.begin(); input != inputs.end(); ++input) {
      if (*input == Sequence::kNone) continue;
      const Sequence::Tensor& tensor = sequence.tensors()[*input];
      bytes += tensor.bytes;
      if (tensor.producer < begin)
        score -= std::sqrt(tensor.bytes);
      else if (tensor.last_reader == node && std::find(inputs.begin(), input, *input) == input)
        score += std::sqrt(tensor.bytes);  // it no longer leaves the window
    }
    for (const int output : sequence.outputs(node)) {
      if (output != Sequence::kNone && sequence.tensors()[output].last_reader > node)
        score -= std::sqrt(sequence.tensors()[output].bytes);
    }
    score += sequence.value(node, node + 1) * std::sqrt(bytes);
    scores[node - begin] = score;
  }
}

}  // namespace skewline
