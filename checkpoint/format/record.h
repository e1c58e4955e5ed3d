// The framing of every Protobuf file in a run directory: the format version first, a checksum last.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/crc32c.h"
#include "checkpoint/fs/files.h"
#include "google/protobuf/message.h"

namespace relight {

inline constexpr uint32_t kFormatVersion = 1;
inline constexpr uint64_t kMaxRecordBytes = 256 << 20;

// `record` must have its format_version set, and no crc32c.
std::string EncodeRecord(const google::protobuf::Message& record);

// DataLoss if the bytes are damaged or beyond the limits, and kMismatched if their format is
// newer. Messages begin with `path`. The `skipped` fields are checksummed, but not parsed.
absl::Status DecodeRecord(std::string_view bytes, std::string_view path,
                          google::protobuf::Message& record,
                          absl::Span<const google::protobuf::FieldDescriptor* const> skipped = {});

template <typename Record>
absl::StatusOr<Record> ReadRecord(FileSystem& fs, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(fs, path, kMaxRecordBytes));
  Record record;
  RETURN_IF_ERROR(DecodeRecord(bytes, path, record));
  return record;
}

}  // namespace relight
