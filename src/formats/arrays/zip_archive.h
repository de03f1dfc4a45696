#pragma once

#include <zip.h>

#include <filesystem>
#include <memory>

#include "base/fail.h"

namespace skewline {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

inline Archive open_archive(const std::filesystem::path& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (!archive) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail("cannot {} {}: {}", flags == ZIP_RDONLY ? "read" : "write", path.string(), reason);
  }
  return archive;
}

}  // namespace skewline
