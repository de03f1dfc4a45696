#include "generation/model_folder.h"

#include <set>

#include "base/text.h"
#include "formats/json_file.h"

namespace skewline::generation {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGenaiConfig = "genai_config.json";
constexpr const char* kOptimumConfig = "config.json";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::set<fs::path> files_in(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// The first of these keys that has a value. Hugging Face writes null for what is not set.
std::optional<JsonField> setting(const JsonField& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const auto field = object.find(key); field && !field->json().is_null()) return field;
  }
  return std::nullopt;
}

void read_tokens(const JsonField& object, const char* key, std::vector<Token>& tokens) {
  const auto field = setting(object, {key});
  if (!field) return;
  tokens.clear();
  for (const JsonField& item : field->json().is_array() ? field->items() : std::vector{*field}) {
    // Whisper's exports write -1 for a list that the tokenizer has.
    if (item.number() >= 0) tokens.push_back(item.count());
  }
}

void read_sampling(const JsonField& object, Sampling& sampling) {
  if (const auto field = setting(object, {"do_sample"})) sampling.draws = field->flag();
  if (const auto field = setting(object, {"temperature"})) sampling.temperature = field->number();
  if (const auto field = setting(object, {"top_k"})) sampling.top_k = field->count();
  if (const auto field = setting(object, {"top_p"})) sampling.top_p = field->number();
  if (const auto field = setting(object, {"repetition_penalty"}))
    sampling.repetition_penalty = field->number();
}

void read_genai(const JsonField& file, ModelFolder& folder) {
  const JsonField model = file.at("model");
  folder.architecture = model.at("type").string();
  for (const char* part : {"encoder", "embedding", "vision", "speech"}) {
    if (model.find(part))
      fail("the architecture '{}' has a model for its {}, which is not supported in this format",
           folder.architecture, part);
  }
  folder.vocabulary = model.at("vocab_size").count();
  folder.context = model.at("context_length").count();
  read_tokens(model, "eos_token_id", folder.stop_tokens);
  const JsonField decoder = model.at("decoder");
  if (folder.decoder.empty()) folder.decoder = folder.root / decoder.at("filename").string();
  if (const auto width = setting(decoder, {"head_size"})) folder.head_width = width->count();
  if (const auto search = setting(file, {"search"})) read_sampling(*search, folder.sampling);
}

/// Older exports have these in config.json, and newer ones in generation_config.json.
void read_generation(const JsonField& file, ModelFolder& folder) {
  read_tokens(file, "eos_token_id", folder.stop_tokens);
  read_sampling(file, folder.sampling);
  if (const auto start = setting(file, {"decoder_start_token_id"})) folder.decoder_start = start->count();
  Script& script = folder.script;
  read_tokens(file, "suppress_tokens", script.suppressed);
  read_tokens(file, "begin_suppress_tokens", script.suppressed_first);
  if (const auto first = setting(file, {"forced_bos_token_id"})) script.forced[1] = {first->count()};
  // Whisper's sequence starts with a language, which it may choose, a task, and the wish for no timestamps.
  if (const auto forced = setting(file, {"forced_decoder_ids"})) {
    script.forced.clear();
    for (const JsonField& entry : forced->items()) {
      const std::vector<JsonField> pair = entry.items();
      if (pair.size() != 2) entry.expected("a position and a token");
      if (!pair[1].json().is_null()) script.forced[pair[0].count()] = {pair[1].count()};
    }
  }
  if (const auto languages = setting(file, {"lang_to_id"}); languages && !script.forced.contains(1)) {
    for (const auto& [name, token] : languages->members()) script.forced[1].push_back(token.count());
  }
  if (const auto tasks = setting(file, {"task_to_id"}))
    script.forced.try_emplace(2, std::vector{tasks->at("transcribe").count()});
  if (const auto untimed = setting(file, {"no_timestamps_token_id"})) {
    const std::vector last{untimed->count()};
    if (script.forced.empty() || script.forced.rbegin()->second != last)
      script.forced[script.forced.size() + 1] = last;
  }
}

void read_optimum(const JsonField& file, ModelFolder& folder) {
  constexpr int64_t kContextIfUnbounded = 2048;
  folder.architecture = file.at("model_type").string();
  folder.vocabulary = file.at("vocab_size").count();
  const auto context = setting(
      file, {"max_target_positions", "max_position_embeddings", "n_positions", "n_ctx", "max_seq_len"});
  folder.context = context ? context->count() : kContextIfUnbounded;
  const auto window = setting(file, {"sliding_window"});
  const auto uses_window = setting(file, {"use_sliding_window"});
  folder.has_window = window && window->count() < folder.context && (!uses_window || uses_window->flag());
  read_generation(file, folder);
}

/// Optimum's names for a decoder, best first. A quantized file has a suffix after them.
constexpr std::array<std::string_view, 3> kDecoderNames{"decoder_model_merged", "model", "decoder_model"};

fs::path find_decoder(const fs::path& root) {
  std::set<fs::path> files = files_in(root);
  files.merge(files_in(root / "onnx"));
  std::erase_if(files, [](const fs::path& file) { return file.extension() != ".onnx"; });
  for (const std::string_view name : kDecoderNames) {
    const auto found = std::ranges::find(files, fs::path(name), &fs::path::stem);
    if (found != files.end()) return *found;
  }
  for (const std::string_view name : kDecoderNames) {
    std::vector<std::string> variants;
    for (const fs::path& file : files) {
      if (file.stem().string().starts_with(name)) variants.push_back(file.string());
    }
    if (variants.size() > 1) fail("{} has several decoders; name one of {}", root.string(), join(variants));
    if (!variants.empty()) return variants.front();
  }
  fail("{} has no model.onnx, decoder_model_merged.onnx or decoder_model.onnx", root.string());
}

/// Finds the other files of the decoder's precision, or else those with no suffix.
void find_companions(ModelFolder& folder) {
  const std::string stem = folder.decoder.stem().string();
  const auto name =
      std::ranges::find_if(kDecoderNames, [&](std::string_view known) { return stem.starts_with(known); });
  const bool is_known = name != kDecoderNames.end();
  if (is_known && *name == "model") return;
  const auto beside = [&](const std::string& base) {
    for (const std::string& suffix : {is_known ? stem.substr(name->size()) : "", std::string()}) {
      if (fs::path file = folder.decoder.parent_path() / text("{}{}.onnx", base, suffix); is_file(file))
        return file;
    }
    return fs::path();
  };
  folder.encoder = beside("encoder_model");
  if (is_known && *name == "decoder_model") folder.cached_decoder = beside("decoder_with_past_model");
}

}  // namespace

ModelFolder ModelFolder::read(const fs::path& path) try {
  ModelFolder folder;
  folder.root = path;
  const auto is_configured = [&] {
    return is_file(folder.root / kGenaiConfig) || is_file(folder.root / kOptimumConfig);
  };
  if (is_file(path)) {
    folder.decoder = path;
    folder.root = fs::absolute(path).parent_path();
    if (!is_configured() && folder.root.filename() == "onnx") folder.root = folder.root.parent_path();
  } else if (std::error_code ignored; !fs::is_directory(path, ignored)) {
    fail("there is no folder {}", path.string());
  }
  if (!is_configured())
    fail("{} has neither {} nor {}, so it is no export of onnxruntime-genai or Optimum", folder.root.string(),
         kGenaiConfig, kOptimumConfig);
  const auto read_file = [&](const char* name, void (*read_fields)(const JsonField&, ModelFolder&)) {
    if (is_file(folder.root / name))
      read_json_file(folder.root / name, [&](const JsonField& file) { read_fields(file, folder); });
  };
  if (is_file(folder.root / kGenaiConfig)) {
    read_file(kGenaiConfig, read_genai);
  } else {
    read_file(kOptimumConfig, read_optimum);
    read_file("generation_config.json", read_generation);
    if (folder.decoder.empty()) folder.decoder = find_decoder(folder.root);
    find_companions(folder);
  }
  if (folder.vocabulary < 1 || folder.context < 1 || folder.context > INT32_MAX)
    fail("{} gives a vocabulary of {} and a context of {} tokens", folder.root.string(), folder.vocabulary,
         folder.context);
  if (!folder.encoder.empty() && !folder.decoder_start)
    fail("{} has an encoder, but its configuration has no decoder_start_token_id", folder.root.string());
  if (folder.encoder.empty()) folder.script.forced.clear();
  return folder;
} catch (const Error& error) {
  throw ModelError(error.what());
}

int64_t ModelFolder::model_bytes() const {
  int64_t bytes = 0;
  for (const fs::path& file : files_in(fs::absolute(decoder).parent_path())) {
    const auto belongs_to = [&](const fs::path& model) {
      return !model.empty() && file.filename().string().starts_with(model.filename().string());
    };
    if (is_file(file) && (belongs_to(decoder) || belongs_to(cached_decoder) || belongs_to(encoder)))
      bytes += static_cast<int64_t>(fs::file_size(file));
  }
  return bytes;
}

}  // namespace skewline::generation
