#include "cli/command.h"

#include "base/text.h"
#include "formats/npy.h"
#include "session/options.h"

namespace skewline::cli {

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

std::vector<Argument> SessionFlags::added_to(std::vector<Argument> arguments) {
  arguments.insert(arguments.end(),
                   {
                       {"--devices", &devices_,
                        "Where to run, such as cpu:0,cpu:1 or cpu:0-3 (default: all allowed cores)", "LIST"},
                       {"--stages", &stages_,
                        "Cut the model into this many pipeline stages (default: one per device)", "N"},
                       {"--threads", &threads_, "Threads in all (default: one per core)", "N"},
                       {"--backend", &backend_, "auto; native, which refuses to fall back; or ort", "NAME"},
                       hint_argument(hints_),
                   });
  return arguments;
}

SessionOptions SessionFlags::options() const {
  SessionOptions options{.stages = stages_, .threads = threads_, .backend = backend_named(backend_)};
  if (!devices_.empty()) options.devices = {devices_};
  options.hints = parse_hints(hints_);
  return options;
}

Feed read_feed(const std::string& path, const std::vector<ValueInfo>& inputs) {
  Feed feed;
  for (auto& [name, tensor] : read_arrays(path)) {
    if (name.empty()) {
      const auto needed = std::ranges::count(inputs, false, &ValueInfo::has_default);
      if (needed != 1)
        fail("{} holds one array without a name, but the model takes {} inputs; use a .npz file", path,
             needed);
      name = std::ranges::find(inputs, false, &ValueInfo::has_default)->name;
    }
    if (!feed.emplace(name, std::move(tensor)).second) fail("{} holds '{}' twice", path, name);
  }
  return feed;
}

}  // namespace skewline::cli
