#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "generation/model_folder.h"

namespace skewline::generation {

/// The tokens of one user, and what a decoder keeps of them.
struct Sequence {
  /// Each decoder has its own kind.
  struct Cache {
    virtual ~Cache() = default;
  };

  std::vector<Token> tokens;
  Feed encoder_inputs{};
  /// The cache holds the keys and values of so many tokens.
  size_t computed = 0;
  /// Null until the sequence has room. Destroying it gives that back.
  std::unique_ptr<Cache> cache{};

  size_t waiting() const { return tokens.size() - computed; }
};

/// The next tokens of a sequence, for one step to compute.
struct Piece {
  Sequence* sequence;
  size_t count;

  bool ends_sequence() const { return count == sequence->waiting(); }
};

/// Runs the steps of a model. Only one thread calls what is not const.
class Decoder {
 public:
  struct Limits {
    /// The memory holds no longer sequence.
    size_t length = SIZE_MAX;
    size_t sequences_in_step = 1;
    /// Otherwise a step reads a whole prompt.
    bool splits_prompts = false;
    /// So many steps keep all stages busy.
    size_t steps_in_flight = 1;
    /// A step has at most so many tokens of prompts that are split.
    size_t prompt_tokens = 256;
  };
  /// Waits for a step. Gives a row of float32 logits for each piece that ends its sequence.
  using Step = std::function<Tensor()>;

  virtual ~Decoder() = default;

  virtual Limits limits() const = 0;
  /// Makes room for all tokens of the sequence, if there is any. One that is new may find its start computed.
  virtual bool reserve(Sequence& sequence) = 0;
  /// A step that fails changes no sequence.
  virtual Step start(const std::vector<Piece>& pieces) = 0;
  /// Counts a piece as computed, after its step has ended well.
  virtual void commit(const Piece& piece) { piece.sequence->computed += piece.count; }

  /// Empty if there is no encoder.
  virtual std::vector<ValueInfo> encoder_inputs() const { return {}; }
  /// Throws an InputError if they do not suit the encoder.
  virtual void check_encoder_inputs(const Feed& /*inputs*/) const {}

  virtual int rank() const = 0;
  virtual std::string describe() const = 0;
  virtual void close() = 0;
};

/// Keeps the caches in pages wherever the graph allows it. Throws a ModelError for an unknown architecture.
std::unique_ptr<Decoder> open_decoder(const ModelFolder& folder, SessionOptions options);

}  // namespace skewline::generation
