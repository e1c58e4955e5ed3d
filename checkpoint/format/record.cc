#include "checkpoint/format/record.h"

#include "absl/container/flat_hash_map.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/version.h"
#include "checkpoint/format/entries.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/stubs/logging.h"

namespace relight {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
constexpr uint32_t kVersionTag = 1 << 3 | kVarint;
constexpr char kChecksumTag = 15 << 3 | kFixed32;
constexpr size_t kTrailerBytes = 5;

std::string Trailer(std::string_view body) {
  const uint32_t crc = Crc32c(body);
  std::string trailer(1, kChecksumTag);
  for (int shift = 0; shift < 32; shift += 8) trailer += static_cast<char>(crc >> shift);
  return trailer;
}

// Counts what parsing would allocate: two bytes on disk can become a hundred in memory. It follows
// only our own messages, none of which holds itself, so its depth is bounded.
class FieldCounter {
 public:
  absl::Status CountIn(CodedInputStream& in, const Descriptor& type) {
    while (in.BytesUntilLimit() > 0) {
      const uint32_t tag = in.ReadTag();
      const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      uint64_t number = 0;
      bool read = false;
      switch (tag & 7) {
        case kVarint:
          read = in.ReadVarint64(&number);
          break;
        case kFixed64:
          read = in.Skip(8);
          break;
        case kFixed32:
          read = in.Skip(4);
          break;
        case kDelimited:
          read = in.ReadVarint64(&number) && number <= static_cast<uint64_t>(in.BytesUntilLimit());
          break;
        default:  // A group, which could nest without end.
          break;
      }
      if (!read || tag == 0) return absl::DataLossError("it is not a Protobuf message");
      RETURN_IF_ERROR(Count(field));
      if ((tag & 7) == kDelimited) RETURN_IF_ERROR(Enter(in, field, static_cast<int>(number)));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Enter(CodedInputStream& in, const FieldDescriptor* field, int bytes) {
    const auto outer = in.PushLimit(bytes);
    if (field != nullptr && field->message_type() != nullptr) {
      RETURN_IF_ERROR(CountIn(in, *field->message_type()));
    } else if (field != nullptr && field->is_packed() &&
               field->type() != FieldDescriptor::TYPE_FIXED32) {
      for (uint64_t number = 0; in.ReadVarint64(&number);) RETURN_IF_ERROR(Count(field));
    }
    in.Skip(in.BytesUntilLimit());
    in.PopLimit(outer);
    return absl::OkStatus();
  }

  // Unknown fields count together.
  absl::Status Count(const FieldDescriptor* field) {
    const bool is_list_of_numbers = field != nullptr && field->is_packed();
    const int limit = is_list_of_numbers ? kMaxEntries * (kMaxDimensions + 1)
                      : field == nullptr ? kMaxEntries * 4
                                         : kMaxEntries;
    if (++counts_[field] <= limit) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat("it has more than the limit of ", limit, " ",
                                            field == nullptr ? "unknown fields" : field->name()));
  }

  absl::flat_hash_map<const FieldDescriptor*, int> counts_;
};

CodedInputStream StreamOf(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

}  // namespace

uint32_t Crc32c(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

std::string EncodeRecord(const google::protobuf::Message& record) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream out(&sink);
    out.SetSerializationDeterministic(true);
    record.SerializeToCodedStream(&out);
  }
  bytes += Trailer(bytes);
  return bytes;
}

absl::Status DecodeRecord(std::string_view bytes, std::string_view path,
                          google::protobuf::Message& record) {
  const auto damaged = [path](std::string_view why) {
    return absl::DataLossError(absl::StrCat(path, " is damaged: ", why));
  };
  if (bytes.empty()) return damaged("it is empty");
  if (bytes.size() > kMaxRecordBytes) return damaged("it is beyond the limit of 256 MiB");
  // The checksum comes first, so that a flipped bit is never taken for a newer version.
  const std::string_view body = bytes.substr(0, bytes.size() - kTrailerBytes);
  if (bytes.substr(body.size()) != Trailer(body)) return damaged("its checksum does not match");

  CodedInputStream in = StreamOf(body);
  in.PushLimit(static_cast<int>(body.size()));
  uint64_t version = 0;
  if (in.ReadTag() != kVersionTag || !in.ReadVarint64(&version) || version == 0) {
    return damaged("it does not begin with a format version");
  }
  if (version > kFormatVersion) {
    return MismatchError(absl::StrCat(path, " has format version ", version, ", and Relight ",
                                      kVersion, " reads up to version ", kFormatVersion,
                                      ". Upgrade Relight."));
  }
  if (const absl::Status counted = FieldCounter().CountIn(in, *record.GetDescriptor());
      !counted.ok()) {
    return damaged(counted.message());
  }
  const google::protobuf::LogSilencer quiet;
  if (!record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return damaged("it is not a " + record.GetTypeName());
  }
  return absl::OkStatus();
}

}  // namespace relight
