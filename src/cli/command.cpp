#include "cli/command.h"

#include <unistd.h>

#include "base/text.h"
#include "formats/arrays/array_streams.h"
#include "session/options.h"

namespace skewline::cli {

Argument model_argument(std::string& path, std::string help) {
  return {"MODEL", &path, std::move(help), "", true, Argument::Role::Model};
}

Argument file_argument(std::string name, std::string& path, std::string help, bool is_required) {
  return {std::move(name), &path, std::move(help), "FILE", is_required, Argument::Role::Written};
}

Argument hint_argument(std::vector<std::string>& hints) {
  return {"--hint", &hints, "A typical value of a named size, such as seq=256, to plan for", "NAME=SIZE"};
}

std::map<std::string, int64_t> parse_hints(const std::vector<std::string>& hints) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& list : hints) {
    for (const std::string& hint : split_list(list, ',')) {
      const std::vector<std::string> sides = split_list(hint, '=');
      if (sides.size() != 2) fail<OptionError>("--hint takes NAME=SIZE, not '{}'", hint);
      sizes[sides[0]] = parse_integer(sides[1], "--hint " + sides[0]);
    }
  }
  return sizes;
}

Argument carry_argument(std::vector<std::string>& carries) {
  return {"--carry", &carries, "Feed an output of each request into the next as this input", "OUTPUT=INPUT"};
}

std::map<std::string, std::string> parse_carries(const std::vector<std::string>& carries) {
  std::map<std::string, std::string> pairs;
  for (const std::string& carry : carries) {
    const std::vector<std::string> sides = split_list(carry, '=');
    if (sides.size() != 2) fail<OptionError>("--carry takes OUTPUT=INPUT, not '{}'", carry);
    if (!pairs.emplace(sides[0], sides[1]).second)
      fail<OptionError>("--carry is given twice for '{}'", sides[0]);
  }
  return pairs;
}

Argument ort_library_argument(std::string& path) {
  return {"--ort-library", &path, "Use this build of ONNX Runtime, such as one with more providers", "FILE"};
}

Argument ort_plugin_argument(std::vector<std::string>& paths) {
  return {"--ort-plugin", &paths, "Add the providers in this library to ONNX Runtime", "FILE"};
}

std::vector<Argument> SessionFlags::added_to(std::vector<Argument> arguments) {
  arguments.insert(
      arguments.end(),
      {
          {"--devices", &devices_,
           "Where to run, such as cpu:0,cpu:1, cpu:0-3, ort:cuda:0 or mpi (default: all allowed cores)",
           "LIST"},
          {"--stages", &stages_, "Cut the model into this many pipeline stages (default: one per device)",
           "N"},
          {"--replicas", &replicas_,
           "Copies of the pipeline, which share the devices out (default: the planner's choice)", "N"},
          carry_argument(carries_),
          {"--threads", &threads_, "Threads in all (default: one per core)", "N"},
          {"--backend", &backend_, "auto; native, which refuses to fall back; or ort", "NAME"},
          hint_argument(hints_),
          {"--max-memory", &max_memory_, "Stream the weights that do not fit into this, such as 2GiB",
           "BYTES"},
          {"--provider-option", &provider_options_,
           "Tell a provider something, such as openvino:device_type=GPU", "PROVIDER:KEY=VALUE"},
          ort_library_argument(ort_library_),
          ort_plugin_argument(ort_plugins_),
      });
  return arguments;
}

SessionOptions SessionFlags::options() const {
  SessionOptions options{.stages = stages_, .threads = threads_, .backend = backend_named(backend_)};
  if (!devices_.empty()) options.devices = {devices_};
  options.hints = parse_hints(hints_);
  options.replicas = replicas_;
  options.carry = parse_carries(carries_);
  options.max_memory = parse_budget(max_memory_, "--max-memory");
  for (const std::string& option : provider_options_) {
    const size_t colon = option.find(':');
    const size_t equals = option.find('=');
    if (equals == std::string::npos || colon > equals)
      fail<OptionError>("--provider-option takes PROVIDER:KEY=VALUE, not '{}'", option);
    const std::string key(trimmed(option.substr(colon + 1, equals - colon - 1)));
    options.provider_options[option.substr(0, colon)][key] = trimmed(option.substr(equals + 1));
  }
  options.ort_library = ort_library_;
  options.ort_plugins.assign(ort_plugins_.begin(), ort_plugins_.end());
  return options;
}

std::string input_named(const std::string& array, const std::string& path,
                        const std::vector<ValueInfo>& inputs) {
  if (!array.empty()) return array;
  const auto needed = std::ranges::count(inputs, false, &ValueInfo::has_default);
  if (needed != 1)
    fail("{} holds one array without a name, but the model takes {} inputs; use a .npz file", path, needed);
  return std::ranges::find(inputs, false, &ValueInfo::has_default)->name;
}

Feed read_feed(const std::string& path, const std::vector<ValueInfo>& inputs) {
  Feed feed;
  for (auto& [name, tensor] : read_arrays(path))
    feed.emplace(input_named(name, path, inputs), std::move(tensor));
  return feed;
}

void become_python(const std::string& module, std::vector<std::string> words, std::string_view why) {
  const char* python = std::getenv("SKEWLINE_PYTHON");
  // Python would answer a missing package with a traceback.
  constexpr const char* kStart =
      "import importlib.util, runpy, sys\n"
      "module, why = sys.argv.pop(1), sys.argv.pop(1)\n"
      "if not importlib.util.find_spec('skewline'):\n"
      "  print(f'skewline: {why}, and {sys.executable} lacks the skewline package', file=sys.stderr)\n"
      "  sys.exit(2)\n"
      "runpy.run_module(module, run_name='__main__', alter_sys=True)";
  words.insert(words.begin(), {python ? python : "python3", "-P", "-c", kStart, module, std::string(why)});
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments.front(), arguments.data());
  fail("{}, and {} cannot be run: {}", why, words.front(), last_system_error());
}

}  // namespace skewline::cli
