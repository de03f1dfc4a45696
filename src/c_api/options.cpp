#include <climits>

#include "base/text.h"
#include "c_api/boundary.h"
#include "cli/command.h"

namespace skewline::c_api {
namespace {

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
  for (; flags && *flags; ++flags) {
    const std::string word = *flags;
    const std::string name = word.substr(0, word.find('='));
    const auto flag = std::ranges::find(known, name, &cli::Argument::name);
    if (flag == known.end()) {
      std::vector<std::string> names;
      std::ranges::transform(known, std::back_inserter(names), &cli::Argument::name);
      fail<OptionError>("there is no option '{}'{}", name, suggest(name, names));
    }
    if (name == word) fail<OptionError>("{} needs a value, as in {}={}", name, name, flag->placeholder);
    assign(*flag, word.substr(name.size() + 1));
  }
  return parsed.options();
}

}  // namespace skewline::c_api
