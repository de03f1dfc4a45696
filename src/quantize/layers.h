#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "skewline/quantize.h"

namespace skewline::quantizer {

/// The bits of a layer that is not quantized.
inline constexpr int kFloatBits = 32;
/// In a blocked weight, this many neighbours along the depth share a scale and a zero point.
inline constexpr int64_t kBlockSize = 32;

/// What a node does with a weight.
enum class Role : uint8_t {
  /// Multiplies rows by it.
  Product,
  Convolution,
  /// Gathers its channels.
  Table,
  /// Anything else. The weight is only stored in 8 bits.
  Other,
};

struct Reader {
  Node* node;
  size_t slot;
  Role role;
  /// Whether it sees the weight as [depth, channels].
  bool has_channels_last;
  /// Where a constant is added to each channel of the result. Its input is null in a Conv or a Gemm that
  /// could have a bias, and its node where there is no place for one.
  Use bias{};

  /// Whether it sums its input 0 times the weight.
  bool is_linear() const { return role == Role::Product || role == Role::Convolution; }
  /// Only a value of the main graph can be made an output.
  bool is_observable() const { return is_linear() && !node->graph().owner(); }
  Value* data() const { return node->input(0); }
};

/// A float32 weight and the nodes that read it. Each of its channels has `depth` elements.
struct Layer {
  std::string name;
  Value* weight;
  /// Whether the constant is of [depth, channels]. Otherwise the channels are its first axes.
  bool has_channels_last;
  int64_t channels;
  int64_t depth;
  /// The linear ones come first.
  std::vector<Reader> readers{};
  /// Whether it takes the form of MatMulNBits. Otherwise it has a scale for each channel.
  bool is_blocked = false;
  /// Whether runtimes multiply it in 8-bit integers, of which x86 without VNNI adds each pair in 16 bits.
  bool is_summed_in_pairs = false;
  /// The fewest that it may get.
  int bits = 8;

  bool is_kept() const { return bits == kFloatBits; }
  /// Whether it has a bias to which the mean of its rounding error can be added.
  bool corrects_bias() const {
    return readers.front().bias.node && std::ranges::count_if(readers, &Reader::is_linear) == 1;
  }
  /// Of a convolution; otherwise 1.
  int64_t groups() const;
};

/// A layer's elements, for as long as this lives.
class WeightMatrix {
 public:
  explicit WeightMatrix(const Layer& layer);
  WeightMatrix(const WeightMatrix&) = delete;
  WeightMatrix& operator=(const WeightMatrix&) = delete;
  ~WeightMatrix();

  float operator()(int64_t channel, int64_t k) const {
    return elements_[channel * channel_stride_ + k * depth_stride_];
  }
  std::span<const float> elements() const { return elements_; }

 private:
  Tensor tensor_;
  std::span<const float> elements_;
  int64_t channel_stride_;
  int64_t depth_stride_;
};

/// Lists the layers of a simplified graph, and of those in it, in their order.
std::vector<Layer> find_layers(const Graph& graph, Quantization to);

/// By a node's position in the file: its own name and those of its constants, which rewrites may lose.
using SourceNames = std::vector<std::vector<std::string>>;
SourceNames source_names(const Graph& graph);

/// Leaves the layers that match in float32. Throws an OptionError if a glob matches none.
void keep_layers(std::vector<Layer>& layers, const std::vector<std::string>& globs, const SourceNames& names);

}  // namespace skewline::quantizer
