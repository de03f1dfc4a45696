#include "formats/text_file.h"

#include "base/fail.h"
#include "base/limits.h"
#include "base/mapped_file.h"

namespace skewline {

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const MappedFile file(path);
  std::string_view content = file.text();
  if (content.size() > limits::kTextFileBytes)
    fail("cannot read {}: it is longer than the limit of {} bytes", path.string(), limits::kTextFileBytes);
  if (content.find('\0') != std::string_view::npos)
    fail("cannot read {}: it is not UTF-8 text; save it as that, not as UTF-16", path.string());
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  return std::string(content);
}

}  // namespace skewline
