#include "checkpoint/fs/crc32c.h"

#include "absl/crc/crc32c.h"

namespace relight {

uint32_t Crc32c(std::string_view bytes) {
  // Abseil splits a few kB into streams that defeat the prefetcher: 5 GB/s, against 11 in pieces.
  const size_t piece = bytes.size() < (32 << 10) ? 1024 : bytes.size();
  absl::crc32c_t crc{0};
  for (size_t at = 0; at < bytes.size(); at += piece) {
    crc = absl::ExtendCrc32c(crc, bytes.substr(at, piece));
  }
  return static_cast<uint32_t>(crc);
}

}  // namespace relight
