// The two files of a tracked log: the trainer's, and a copy in the run directory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace relight {

// How long a log is, and the checksum of all that.
struct LogEnd {
  uint64_t bytes = 0;
  uint32_t crc = 0;

  void Add(std::string_view more);
  bool operator==(const LogEnd& other) const { return bytes == other.bytes && crc == other.crc; }
};

// Of a file's first `most_bytes`. A file that does not exist is empty.
absl::StatusOr<LogEnd> MeasureLog(const std::string& path, uint64_t most_bytes = UINT64_MAX);

// The copy is written first, so the trainer's file is a prefix of it unless someone else has
// written there. Only such a prefix is cut without being set aside. Not thread-safe.
class LogFiles {
 public:
  // What a log goes on from.
  enum class Source : uint8_t {
    kCopy,
    kTrainersFile,
    kNeither,  // What they have belongs to no state of the run.
  };

  explicit LogFiles(std::string path) : path_(std::move(path)) {}
  const std::string& path() const { return path_; }

  // Opens and locks the trainer's file, which may have been replaced since the last time.
  absl::Status Open();
  void Close();
  // After Open: makes both files the first `bytes` of `source`.
  absl::Status Reset(const std::string& copy_path, Source source, uint64_t bytes);
  absl::Status Append(std::string_view bytes);
  // Whether the path still names the open file, and that has so many bytes.
  bool IsUntouched(uint64_t bytes) const;

 private:
  absl::Status SetAside(uint64_t bytes);

  const std::string path_;
  UniqueFd file_;
  UniqueFd copy_;
};

}  // namespace relight
