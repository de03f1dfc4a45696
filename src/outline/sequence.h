#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace skewline {

/// Nodes of any kind in an order that can be run, reduced to what decides whether they repeat.
class Sequence {
 public:
  /// Stands for an input that is omitted, or an output that is not in use.
  static constexpr int kNone = -1;
  static constexpr int kOutside = INT32_MAX;

  struct Tensor {
    double bytes = 0;
    int producer = kNone;
    /// kOutside if something beyond the sequence reads it.
    int last_reader = kNone;
  };

  /// Returns its number.
  int add_tensor(double bytes);
  /// Nodes of equal `id` may stand for each other. `value`, which is not negative, is what sharing one saves.
  void add_node(int id, double value, std::span<const int> inputs, std::span<const int> outputs);
  void read_outside(int tensor) { tensors_[tensor].last_reader = kOutside; }
  /// No window has nodes on both sides of this place.
  void add_barrier() { barriers_.push_back(size()); }

  int size() const { return static_cast<int>(nodes_.size()) - 1; }
  const std::vector<int>& barriers() const { return barriers_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  std::span<const int> inputs(int node) const;
  std::span<const int> outputs(int node) const;
  /// Of the nodes in [begin, end), in units that make equal windows exactly equal.
  int64_t exact_value(int begin, int end) const { return value_before_[end] - value_before_[begin]; }
  double value(int begin, int end) const {
    return static_cast<double>(exact_value(begin, end)) / kValueUnits;
  }

  /// A hash of node `start + offset` and its wiring, as a window that begins at `start` sees them.
  uint32_t symbol(int start, int offset) const;
  /// Whether the windows have equal ids and wiring. Tensors from outside must pair one to one. Which results
  /// are read outside does not matter.
  bool are_isomorphic(int first, int second, int length) const;

 private:
  static constexpr double kValueUnits = 10'000;

  /// Where a tensor was last made or read, before a read of it. Isomorphic windows have the same links, once
  /// those that lead out of the window are forgotten.
  struct Link {
    int distance = kOutside;
    /// An input slot, or the complement of an output's index.
    int port = 0;

    Link within(int offset) const { return distance <= offset ? *this : Link{}; }
    bool operator==(const Link&) const = default;
  };
  struct Node {
    int id = 0;
    int first_input = 0;
    int first_output = 0;
    /// Of the id, and of which inputs and outputs are there.
    uint32_t hash = 0;
  };

  /// With one more at the end, where the last one's inputs and outputs end.
  std::vector<Node> nodes_{1};
  std::vector<int64_t> value_before_{0};
  std::vector<int> inputs_;
  std::vector<Link> links_;
  std::vector<int> outputs_;
  std::vector<Tensor> tensors_;
  /// By tensor: the node and the port.
  std::vector<std::pair<int, int>> last_touches_;
  std::vector<int> barriers_;
};

/// Isomorphic windows that do not overlap.
struct Repeat {
  int length = 0;
  /// Ascending.
  std::vector<int> starts;

  bool operator==(const Repeat&) const = default;
};

/// What makes one match better than another.
enum class Preference : uint8_t {
  /// The value of one window. A stack of layers becomes halves, then quarters.
  Largest,
  /// The value of all windows. A stack of layers becomes layers.
  MostRepeated,
};

}  // namespace skewline
