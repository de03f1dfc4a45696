#pragma once

#include <fmt/base.h>

#include <string>

#include "skewline/error.h"

namespace skewline {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, without the cost of compiling its implementation into every file.
template <class... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_arguments(pattern.get(), fmt::make_format_args(args...));
}

template <class Exception = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Exception(format_arguments(pattern.get(), fmt::make_format_args(args...)));
}

/// What errno says now.
std::string last_system_error();

}  // namespace skewline
