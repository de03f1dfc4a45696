#pragma once

#include <string>
#include <string_view>

namespace skewline {

bool is_utf8(std::string_view bytes);

/// These throw unless the text is valid.
std::u32string decode_utf8(std::string_view bytes);
std::string encode_utf8(std::u32string_view letters);

/// Spells out what would steer a terminal: a control character as \u001b, which JSON understands too, and a
/// byte that is not UTF-8 as \xff. The characters in `kept` stay as they are.
std::string printable(std::string_view words, std::string_view kept = {});

/// The end of valid text, which has at most `count` characters.
std::string_view last_letters(std::string_view words, size_t count);

/// The columns that printable text takes, if each character takes one.
size_t letter_count(std::string_view words);

}  // namespace skewline
