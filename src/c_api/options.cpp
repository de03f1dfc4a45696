#include <charconv>
#include <climits>
#include <cmath>

#include "base/text.h"
#include "c_api/boundary.h"
#include "cli/command.h"

namespace skewline::c_api {
namespace {

/// Calls `take` with the place of each flag among `names`, and with its value.
void read_flags(const char* const* flags, const std::vector<std::string>& names,
                FunctionRef<void(size_t, const std::string&)> take) {
  for (; flags && *flags; ++flags) {
    const std::string word = *flags;
    const std::string name = word.substr(0, word.find('='));
    const auto known = std::ranges::find(names, name);
    if (known == names.end()) fail<OptionError>("there is no option '{}'{}", name, suggest(name, names));
    if (name == word) fail<OptionError>("{} needs a value, as in {}=VALUE", name, name);
    take(known - names.begin(), word.substr(name.size() + 1));
  }
}

/// The host program's locale has no say in this.
template <class Number>
void parse_into(std::optional<Number>& target, std::string_view value, std::string_view flag) {
  value = trimmed(value);
  const auto [end, problem] = std::from_chars(value.begin(), value.end(), target.emplace());
  if (problem != std::errc() || end != value.end() || !std::isfinite(*target))
    fail<OptionError>("{} cannot be '{}'", flag, value);
}

void parse_into(std::optional<std::vector<Token>>& target, std::string_view list, std::string_view flag) {
  target.emplace();
  if (trimmed(list).empty()) return;
  for (const std::string& token : split_list(list, ',')) target->push_back(parse_integer(token, flag));
}

void assign(const cli::Argument& flag, const std::string& value) {
  const auto store = [&]<class T>(T* target) {
    if constexpr (std::is_same_v<T, int>) {
      const int64_t number = parse_integer(value, flag.name);
      if (number < 1 || number > INT_MAX) fail<OptionError>("{} cannot be {}", flag.name, number);
      *target = static_cast<int>(number);
    } else if constexpr (std::is_same_v<T, std::string>) {
      *target = value;
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      target->push_back(value);
    } else {
      fail<OptionError>("{} is only for the command line", flag.name);
    }
  };
  std::visit(store, flag.target);
}

}  // namespace

SessionOptions session_options(const char* const* flags) {
  cli::SessionFlags parsed;
  const std::vector<cli::Argument> known = parsed.added_to({});
  std::vector<std::string> names;
  std::ranges::transform(known, std::back_inserter(names), &cli::Argument::name);
  read_flags(flags, names, [&](size_t index, const std::string& value) { assign(known[index], value); });
  return parsed.options();
}

GenerationOptions generation_options(const char* const* flags) {
  using Field = std::variant<std::optional<int64_t>*, std::optional<uint64_t>*, std::optional<double>*,
                             std::optional<std::vector<Token>>*>;
  GenerationOptions options;
  const std::vector<std::pair<std::string, Field>> known{
      {"--max-tokens", &options.max_tokens},
      {"--temperature", &options.temperature},
      {"--top-k", &options.top_k},
      {"--top-p", &options.top_p},
      {"--repetition-penalty", &options.repetition_penalty},
      {"--seed", &options.seed},
      {"--stop-tokens", &options.stop_tokens}};
  std::vector<std::string> names;
  for (const auto& [name, field] : known) names.push_back(name);
  read_flags(flags, names, [&](size_t index, const std::string& value) {
    std::visit([&](auto* field) { parse_into(*field, value, names[index]); }, known[index].second);
  });
  return options;
}

}  // namespace skewline::c_api
