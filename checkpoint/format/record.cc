#include "checkpoint/format/record.h"

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/version.h"
#include "checkpoint/format/wire.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace relight {
namespace {

constexpr uint32_t kVersionTag = 1 << 3;    // A varint.
constexpr char kChecksumTag = 15 << 3 | 5;  // A fixed32.
constexpr size_t kTrailerBytes = 5;

std::string Trailer(std::string_view body) {
  const uint32_t crc = Crc32c(body);
  std::string trailer(1, kChecksumTag);
  for (int shift = 0; shift < 32; shift += 8) trailer += static_cast<char>(crc >> shift);
  return trailer;
}

}  // namespace

std::string EncodeRecord(const google::protobuf::Message& record) {
  std::string bytes;
  bytes.reserve(record.ByteSizeLong() + kTrailerBytes);
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream out(&sink);
    out.SetSerializationDeterministic(true);
    record.SerializeWithCachedSizes(&out);
  }
  bytes += Trailer(bytes);
  return bytes;
}

absl::Status DecodeRecord(std::string_view bytes, std::string_view path,
                          google::protobuf::Message& record,
                          absl::Span<const google::protobuf::FieldDescriptor* const> skipped) {
  const auto damaged = [path](std::string_view why) {
    return absl::DataLossError(absl::StrCat(path, " is damaged: ", why));
  };
  if (bytes.empty()) return damaged("it is empty");
  if (bytes.size() > kMaxRecordBytes) return damaged("it is beyond the limit of 256 MiB");
  // The checksum comes first, so that a flipped bit is never taken for a newer version.
  std::string_view body = bytes.substr(0, bytes.size() - kTrailerBytes);
  if (bytes.substr(body.size()) != Trailer(body)) return damaged("its checksum does not match");

  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(body.data()),
                                            static_cast<int>(body.size()));
  uint64_t version = 0;
  if (in.ReadTag() != kVersionTag || !in.ReadVarint64(&version) || version == 0) {
    return damaged("it does not begin with a format version");
  }
  if (version > kFormatVersion) {
    return MismatchError(absl::StrCat(path, " has format version ", version, ", and Relight ",
                                      kVersion, " reads up to version ", kFormatVersion,
                                      ". Upgrade Relight."));
  }
  absl::StatusOr<std::string> shorter;
  if (!skipped.empty()) {
    shorter = WithoutFields(body, *record.GetDescriptor(), skipped);
    if (!shorter.ok()) return damaged(shorter.status().message());
    bytes = shorter->append(bytes.substr(body.size()));
    body = bytes.substr(0, bytes.size() - kTrailerBytes);
  }
  if (const absl::Status counted = CheckFieldCounts(body, *record.GetDescriptor()); !counted.ok()) {
    return damaged(counted.message());
  }
  if (!record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return damaged(absl::StrCat("it is not a ", record.GetTypeName()));
  }
  return absl::OkStatus();
}

}  // namespace relight
