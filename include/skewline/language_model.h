#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "skewline/session.h"

namespace skewline {

using Token = int64_t;

/// What is not given is as the model's folder says.
struct GenerationOptions {
  /// New tokens, at most.
  std::optional<int64_t> max_tokens{};
  /// 0 takes the likeliest token.
  std::optional<double> temperature{};
  /// Draws among so many of the likeliest tokens, or with 0 among all.
  std::optional<int64_t> top_k{};
  /// Draws among the fewest of those that have this share of their probability.
  std::optional<double> top_p{};
  /// Above 1, makes the tokens that the sequence has already less likely.
  std::optional<double> repetition_penalty{};
  /// Without one, each generation draws other numbers.
  std::optional<uint64_t> seed{};
  /// Any of these ends the generation, and is not delivered.
  std::optional<std::vector<Token>> stop_tokens{};
  /// For the encoder of a model that has one, such as Whisper's `input_features`. They are copied.
  Feed inputs{};
};

enum class StopReason : uint8_t {
  /// It has not ended yet.
  None,
  StopToken,
  MaxTokens,
  /// The sequence is as long as `LanguageModel::context_length`.
  ContextFull,
  Cancelled,
  Failed,
};

/// The tokens that follow one prompt. They are computed in the background, a few ahead of the reader.
class Generation {
 public:
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  /// Cancels it.
  ~Generation();

  /// Waits for the next token, and gives nothing after the last. Throws if the generation has failed.
  std::optional<Token> next();
  /// Waits no longer than this for `next` to have an answer, and tells whether it has.
  bool wait_for(std::chrono::milliseconds time);
  /// Ends it, and frees its cache after the step that is running. Any thread may call this.
  void cancel();

  /// It is None while there may be tokens to read.
  StopReason stop_reason() const;
  /// How many tokens of the prompt were found in the cache, and so were not computed.
  int64_t reused_tokens() const;

 private:
  friend class LanguageModel;
  struct State;
  explicit Generation(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Generates token ids. Any number of threads may use one at the same time, and their steps then run as one
/// batch.
class LanguageModel {
 public:
  /// Opens a folder that onnxruntime-genai's builder or Optimum's exporter wrote, or one ONNX file of such a
  /// folder. `max_memory` bounds the weights and the caches together. There can be no `carry` and no
  /// replicas.
  explicit LanguageModel(const std::filesystem::path& folder, const SessionOptions& options = {});
  LanguageModel(LanguageModel&&) noexcept;
  LanguageModel& operator=(LanguageModel&&) noexcept;
  /// Generations that have not ended fail.
  ~LanguageModel();

  /// Starts a generation, and does not wait. Throws an InputError if the prompt does not suit the model, and
  /// an OptionError if an option is out of range.
  ///
  /// An encoder that reads token ids gets the prompt, unless `options.inputs` has its `input_ids`. Otherwise
  /// the prompt starts the decoder's sequence, and beside an encoder's inputs it may be empty.
  Generation generate(std::span<const Token> prompt, const GenerationOptions& options = {});

  int64_t vocabulary_size() const;
  /// The longest sequence, with its prompt, that the model and the memory allow.
  int64_t context_length() const;
  /// Where the configuration and the tokenizer are.
  const std::filesystem::path& folder() const;
  bool has_encoder() const;
  /// Whether `generate` gives its prompt to an encoder, as for T5.
  bool encodes_prompt() const;

  /// As for a `Session`: every rank of an MPI job opens the model, and only rank 0 generates. On the others
  /// a generation has no tokens.
  int rank() const;
  /// The cache and the stages, for people to read.
  std::string describe() const;
  /// Waits for the step that is running, and ends all threads.
  void close();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace skewline
