// What a file held at one moment, so that a later change shows.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/crc/crc32c.h"

namespace relight {

class FileVersion {
 public:
  // Nullopt unless `path` is a regular file. One of at most `most_read` bytes is read, so that
  // writing the same bytes again is no change.
  static std::optional<FileVersion> Of(const std::string& path, int64_t most_read);

  // Whether `path` holds something else now. A file that is gone does not.
  bool IsReplacedAt(const std::string& path) const;

 private:
  struct stat facts_{};
  std::optional<absl::crc32c_t> checksum_;
};

}  // namespace relight
