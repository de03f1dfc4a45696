#include <cmath>

#include "base/text.h"
#include "cli/command.h"
#include "formats/json_file.h"

namespace skewline::cli {
namespace {

struct GenerateFlags {
  /// No word of a command line has a NUL, so this stands for a flag that was not given.
  static constexpr std::string_view kAbsent{"\0", 1};

  std::string folder;
  std::string prompt{kAbsent};
  bool chats = false;
  std::string system;
  std::string input;
  std::string max_tokens;
  std::string top_k;
  std::string seed;
  double temperature = NAN;
  double top_p = NAN;
  double repetition_penalty = NAN;
  SessionFlags session;
};

/// As the keywords of `skewline.LanguageModel`.
Json session_keywords(const SessionOptions& options) {
  const auto unless_zero = [](int64_t number) { return number == 0 ? Json() : Json(number); };
  return {{"devices", options.devices},
          {"stages", unless_zero(options.stages)},
          {"threads", unless_zero(options.threads)},
          {"backend", std::array{"auto", "native", "ort"}.at(static_cast<size_t>(options.backend))},
          {"hints", options.hints},
          {"replicas", unless_zero(options.replicas)},
          {"carry", options.carry},
          {"max_memory", unless_zero(options.max_memory)},
          {"provider_options", options.provider_options},
          {"ort_library", options.ort_library.string()},
          {"ort_plugins", std::vector<std::string>(options.ort_plugins.begin(), options.ort_plugins.end())}};
}

/// Tokenizers and chat templates come as Python packages, so that is where the command goes on.
[[noreturn]] void generate_in_python(const GenerateFlags& flags) {
  const bool has_prompt = flags.prompt != GenerateFlags::kAbsent;
  if (flags.chats && has_prompt) fail<OptionError>("give either --prompt or --chat");
  if (!flags.chats && !flags.system.empty()) fail<OptionError>("--system is only for --chat");
  const auto whole = [](const std::string& digits, std::string_view flag) {
    return digits.empty() ? Json() : Json(parse_integer(digits, flag));
  };
  const auto real = [](double number, std::string_view flag) {
    if (std::isinf(number)) fail<OptionError>("{} must be finite", flag);
    return std::isnan(number) ? Json() : Json(number);
  };
  const Json generation{{"max_tokens", whole(flags.max_tokens, "--max-tokens")},
                        {"temperature", real(flags.temperature, "--temperature")},
                        {"top_k", whole(flags.top_k, "--top-k")},
                        {"top_p", real(flags.top_p, "--top-p")},
                        {"repetition_penalty", real(flags.repetition_penalty, "--repetition-penalty")},
                        {"seed", whole(flags.seed, "--seed")}};
  const Json settings{{"chat", flags.chats},
                      {"generation", generation},
                      {"session", session_keywords(flags.session.options())}};
  std::vector<std::string> words{to_text(settings), flags.folder, flags.input, flags.system};
  if (has_prompt) words.push_back(flags.prompt);
  become_python("skewline._generate_command", std::move(words), "text is tokenized in Python");
}

}  // namespace

Command generate_command() {
  const auto flags = std::make_shared<GenerateFlags>();
  Command command{
      "generate", "Continue a prompt, or chat, with a language model",
      "skewline generate smollm --chat --temperature 0.7",
      flags->session.added_to({
          {"FOLDER", &flags->folder, "What onnxruntime-genai's builder or Optimum's exporter wrote", "",
           true},
          {"--prompt", &flags->prompt, "The text to continue (default: standard input)", "TEXT"},
          {"--chat", &flags->chats, "Answer each line of standard input, through the chat template"},
          {"--system", &flags->system, "The system message of the chat", "TEXT"},
          {"--input", &flags->input, "The inputs of the encoder, such as Whisper's input_features", "IN.npz"},
          {"--max-tokens", &flags->max_tokens, "Stop after this many (default: at a stop token)", "N"},
          {"--temperature", &flags->temperature, "0 takes the likeliest token (default: the folder's)", "T"},
          {"--top-k", &flags->top_k, "Draw among this many of the likeliest tokens, or with 0 among all",
           "K"},
          {"--top-p", &flags->top_p, "Draw among the fewest tokens that have this probability", "P"},
          {"--repetition-penalty", &flags->repetition_penalty, "Above 1, makes repeats less likely", "R"},
          {"--seed", &flags->seed, "Repeat a run", "S"},
      }),
      [flags]() -> int { generate_in_python(*flags); }};
  // A language model keeps its own cache, and serves all users from one copy.
  std::erase_if(command.arguments,
                [](const Argument& flag) { return flag.name == "--replicas" || flag.name == "--carry"; });
  return command;
}

}  // namespace skewline::cli
