#include "base/fail.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

namespace skewline {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace skewline
