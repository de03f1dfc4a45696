#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "skewline/language_model.h"

namespace skewline::generation {

struct Sampling {
  /// Otherwise the likeliest token is taken.
  bool draws = false;
  double temperature = 1;
  int64_t top_k = 50;
  double top_p = 1;
  double repetition_penalty = 1;
};

/// What the decoder of an encoder-decoder must and must not write.
struct Script {
  /// By position, the tokens among which it must choose.
  std::map<size_t, std::vector<Token>> forced{};
  std::vector<Token> suppressed{};
  /// These are suppressed only at the first position that is free.
  std::vector<Token> suppressed_first{};
};

/// What an exporter wrote: the ONNX files, and what the configuration says of them.
struct ModelFolder {
  /// `path` is the folder, or the ONNX file of its decoder. Throws a ModelError that names what is missing.
  static ModelFolder read(const std::filesystem::path& path);

  /// Those of the ONNX files, with their external weights.
  int64_t model_bytes() const;

  std::filesystem::path root;
  std::filesystem::path decoder;
  /// These two may be empty. The first takes over from the decoder after the prompt.
  std::filesystem::path cached_decoder;
  std::filesystem::path encoder;

  std::string architecture;
  int64_t vocabulary = 0;
  int64_t context = 0;
  /// 0 if only the graph tells it.
  int64_t head_width = 0;
  /// Whether some layer sees only the latest positions.
  bool has_window = false;

  std::vector<Token> stop_tokens;
  std::optional<Token> decoder_start;
  Sampling sampling;
  Script script;
};

}  // namespace skewline::generation
