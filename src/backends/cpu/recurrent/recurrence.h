#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/vector/gates.h"

// The loop and the gates of a recurrent layer. Its matrix products are the caller's, so that weights of any
// format can use it.
namespace skewline::cpu {

/// A node with the attributes, the first eight inputs and the outputs of ONNX's LSTM, GRU or RNN. One of any
/// other type counts as an LSTM.
struct RecurrentLayer {
  enum class Cell : uint8_t { Rnn, Gru, Lstm };

  /// Nothing if an activation is not known, or their number is wrong.
  static std::optional<RecurrentLayer> of(const Node& node);

  int64_t directions() const { return std::ssize(options); }
  int64_t gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
  /// A GRU's last gate has a product of its own.
  int64_t state_gates() const { return cell == Cell::Gru ? 2 : gates(); }

  Cell cell;
  /// For each direction.
  std::vector<CellOptions> options{};
  bool starts_reversed = false;
  bool is_batch_first = false;
};

/// Asks for `result` to be set to the product of `count` dense rows and one direction's matrix, with no bias.
/// Each row of the result holds the matrix's gates, one after another.
struct RecurrentProduct {
  enum class Matrix : uint8_t {
    /// W, for all steps at once.
    Input,
    /// The `state_gates` of R.
    State,
    /// The last gate of a GRU's R.
    Candidate,
  };
  Matrix matrix;
  int64_t direction;
  const float* rows;
  int64_t count;
  float* result;
  /// Whether this run of this direction has not asked for the matrix before.
  bool is_first;
  /// Starts on a cache line, and keeps its contents for the whole run.
  std::byte* scratch;
};

/// It may use the pool and the workers' scratch memory, but not the shared one.
using RecurrentMultiplier = std::function<void(const Frame&, const RecurrentProduct&)>;

/// Checks the shapes of all inputs but the two matrices, which it never reads.
Thunk plan_recurrence(const Node& node, const RecurrentLayer& layer, const Shapes& shapes, int64_t hidden,
                      RecurrentMultiplier multiply, size_t scratch_bytes = 0);

}  // namespace skewline::cpu
