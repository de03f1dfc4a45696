#include "base/unicode.h"

#include <utf8.h>

#include "base/fail.h"

namespace skewline {
namespace {

/// The controls of ASCII and Latin-1, and those that reverse the direction of the text after them.
bool is_control(char32_t letter) {
  return letter < 0x20 || (letter >= 0x7f && letter <= 0x9f) || (letter >= 0x202a && letter <= 0x202e) ||
         (letter >= 0x2066 && letter <= 0x2069);
}

}  // namespace

bool is_utf8(std::string_view bytes) { return utf8::is_valid(bytes); }

std::u32string decode_utf8(std::string_view bytes) try {
  return utf8::utf8to32(bytes);
} catch (const utf8::exception&) {
  fail("it holds a string that is not valid UTF-8");
}

std::string encode_utf8(std::u32string_view letters) try {
  return utf8::utf32to8(letters);
} catch (const utf8::exception&) {
  fail("it holds a string that is not valid Unicode");
}

std::string printable(std::string_view words, std::string_view kept) {
  std::string shown;
  for (auto next = words.begin(); next != words.end();) {
    for (const auto invalid = utf8::find_invalid(next, words.end()); next != invalid;) {
      const auto start = next;
      const char32_t letter = utf8::unchecked::next(next);
      if (is_control(letter) && kept.find(*start) == std::string_view::npos)
        shown += text("\\u{:04x}", static_cast<unsigned>(letter));
      else
        shown.append(start, next);
    }
    if (next != words.end()) shown += text("\\x{:02x}", static_cast<unsigned char>(*next++));
  }
  return shown;
}

std::string_view last_letters(std::string_view words, size_t count) {
  auto start = words.end();
  for (; count > 0 && start != words.begin(); --count) utf8::prior(start, words.begin());
  return {start, words.end()};
}

size_t letter_count(std::string_view words) { return utf8::distance(words.begin(), words.end()); }

}  // namespace skewline
