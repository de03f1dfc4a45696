#pragma once

#include <filesystem>
#include <string>

namespace skewline {

/// The text of a file that a person may have typed, without its byte order mark. Errors name the file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace skewline
