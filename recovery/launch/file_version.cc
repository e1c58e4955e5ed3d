#include "recovery/launch/file_version.h"

#include <fcntl.h>

#include <string_view>
#include <tuple>

#include "base/unique_fd.h"

namespace relight {
namespace {

std::optional<absl::crc32c_t> Checksum(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  absl::crc32c_t checksum{0};
  char buffer[64 << 10];
  ssize_t size = 0;
  while ((size = read(file.get(), buffer, sizeof buffer)) > 0) {
    checksum = absl::ExtendCrc32c(checksum, std::string_view(buffer, size));
  }
  return size == 0 ? std::optional(checksum) : std::nullopt;
}

// Without the device, whose number changes when a network file system is mounted again.
auto Stamp(const struct stat& facts) {
  return std::tuple(facts.st_ino, facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

}  // namespace

std::optional<FileVersion> FileVersion::Of(const std::string& path, int64_t most_read) {
  FileVersion version;
  if (stat(path.c_str(), &version.facts_) != 0 || !S_ISREG(version.facts_.st_mode)) {
    return std::nullopt;
  }
  if (version.facts_.st_size <= most_read) version.checksum_ = Checksum(path);
  return version;
}

bool FileVersion::IsReplacedAt(const std::string& path) const {
  struct stat now{};
  if (stat(path.c_str(), &now) != 0 || Stamp(now) == Stamp(facts_)) return false;
  return !checksum_ || now.st_size != facts_.st_size || Checksum(path) != checksum_;
}

}  // namespace relight
