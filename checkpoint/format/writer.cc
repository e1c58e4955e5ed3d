#include "checkpoint/format/writer.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/message.h"
#include "base/version.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/block_io.h"

namespace relight {
namespace {

static_assert(kChunkBytes <= BlockWriter::kMaxPieceBytes);

constexpr uint64_t kMaxInlineBytes = 64;
constexpr char kReservedKey[] = "__metadata__";

void AppendJsonString(std::string_view text, std::string& json) {
  json += '"';
  const auto is_special = [](unsigned char c) { return c == '"' || c == '\\' || c < 0x20; };
  while (!text.empty()) {
    const size_t plain = std::find_if(text.begin(), text.end(), is_special) - text.begin();
    json += text.substr(0, plain);
    if (plain == text.size()) break;
    absl::StrAppendFormat(&json, "\\u%04x", text[plain]);
    text.remove_prefix(plain + 1);
  }
  json += '"';
}

// The reserved key, with more underscores after it than any entry's name has.
std::string SpareKey(const pb::State& state) {
  std::string key = kReservedKey;
  for (const pb::Entry& entry : state.entries()) {
    if (entry.name().rfind(key, 0) == 0) key.resize(entry.name().size(), '_');
  }
  return key + "_";
}

// Safetensors: the JSON's length, the JSON, and spaces up to a page.
std::string Header(const pb::Manifest& manifest, const std::vector<int>& in_file) {
  constexpr size_t kLengthBytes = 8;
  std::string header(kLengthBytes, '\0');
  header.reserve(in_file.size() * 160);  // Enough for usual names. What stays unused costs nothing.
  absl::StrAppend(&header, "{\"", kReservedKey, R"(":{"relight_format":")", kFormatVersion,
                  R"(","step":")", manifest.state().id().step(), "\"}");
  for (const int index : in_file) {
    const pb::Entry& entry = manifest.state().entries(index);
    const pb::Location& location = manifest.locations(index);
    header += ',';
    AppendJsonString(location.key().empty() ? entry.name() : location.key(), header);
    absl::StrAppend(&header, R"(:{"dtype":")", pb::DType_Name(entry.dtype()), R"(","shape":[)");
    for (int i = 0; i < entry.shape_size(); ++i) {
      absl::StrAppend(&header, i > 0 ? "," : "", entry.shape(i));
    }
    absl::StrAppend(&header, R"(],"data_offsets":[)", location.offset(), ",",
                    location.offset() + ByteSize(entry), "]}");
    if (header.size() > kMaxHeaderBytes) break;
  }
  header += '}';
  header.append(-header.size() % kDirectAlignment, ' ');
  const uint64_t length = header.size() - kLengthBytes;
  for (size_t i = 0; i < kLengthBytes; ++i) header[i] = static_cast<char>(length >> (8 * i));
  return header;
}

absl::Status CheckSize(std::string_view what, uint64_t bytes, uint64_t limit) {
  if (bytes <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the ", what, " would be beyond its limit of ",
                                                 FormatBytes(limit),
                                                 ". Track fewer entries or use shorter names."));
}

}  // namespace

absl::StatusOr<Writer> Writer::Plan(pb::State state, const pb::History& history) {
  RETURN_IF_ERROR(CheckState(state));
  Writer writer;
  pb::Manifest& manifest = writer.manifest_;
  manifest.set_format_version(kFormatVersion);
  *manifest.mutable_state() = std::move(state);
  *manifest.mutable_history() = history;
  manifest.set_chunk_bytes(kChunkBytes);
  manifest.set_written_unix_ms(absl::ToUnixMillis(absl::Now()));
  manifest.set_written_by(absl::StrCat("relight ", kVersion));
  writer.PlaceEntries();
  RETURN_IF_ERROR(CheckSize("tensor file's header", writer.header_.size(), kMaxHeaderBytes));
  const uint64_t checksums = ChunkCount(writer.tensor_file_bytes()) + manifest.locations_size();
  RETURN_IF_ERROR(CheckSize("manifest", manifest.ByteSizeLong() + 4 * checksums, kMaxRecordBytes));
  return writer;
}

void Writer::PlaceEntries() {
  const auto& entries = manifest_.state().entries();
  for (int i = 0; i < entries.size(); ++i) {
    pb::Location& location = *manifest_.add_locations();
    if (!entries[i].alias_of().empty()) continue;
    if (entries[i].kind() == pb::Entry::VALUE && ByteSize(entries[i]) <= kMaxInlineBytes) {
      location.mutable_value()->resize(ByteSize(entries[i]));
    } else {
      in_file_.push_back(i);
      if (entries[i].name() == kReservedKey) location.set_key(SpareKey(manifest_.state()));
    }
  }
  // Safetensors allows no gaps. With the widest elements first, every tensor is aligned anyway.
  const auto wider = [&](int a, int b) {
    return DTypeSize(entries[a].dtype()) > DTypeSize(entries[b].dtype());
  };
  if (!std::is_sorted(in_file_.begin(), in_file_.end(), wider)) {
    std::stable_sort(in_file_.begin(), in_file_.end(), wider);
  }
  uint64_t end = 0;
  for (const int index : in_file_) {
    manifest_.mutable_locations(index)->set_offset(end);
    end += ByteSize(entries[index]);
  }

  header_ = Header(manifest_, in_file_);
  pb::TensorFile& file = *manifest_.add_tensor_files();
  file.set_rank(manifest_.state().rank());
  file.set_header_bytes(header_.size());
  file.set_bytes(header_.size() + end);
  for (size_t offset = 0; offset < header_.size(); offset += kChunkBytes) {
    file.add_header_crc32c(Crc32c(std::string_view(header_).substr(offset, kChunkBytes)));
  }
}

absl::StatusOr<std::string> Writer::Write(Source& source, WritableFile& file) && {
  BlockWriter blocks(file, tensor_file_bytes(), source);
  RETURN_IF_ERROR(blocks.Append(std::exchange(header_, "")));
  for (const int index : in_file_) {
    const uint64_t size = ByteSize(manifest_.state().entries(index));
    auto& checksums = *manifest_.mutable_locations(index)->mutable_crc32c();
    const std::vector<uint32_t> zeros(ChunkCount(size));
    checksums.Assign(zeros.begin(), zeros.end());
    uint64_t offset = 0;
    for (uint32_t& checksum : checksums) {
      ASSIGN_OR_RETURN(const auto room,
                       blocks.Next(std::min<uint64_t>(kChunkBytes, size - offset), &checksum));
      RETURN_IF_ERROR(source.Read(index, offset, room));
      offset += room.size();
    }
  }
  for (int i = 0; i < manifest_.locations_size(); ++i) {
    pb::Location& location = *manifest_.mutable_locations(i);
    if (location.value().empty()) continue;
    RETURN_IF_ERROR(source.Read(i, 0, absl::MakeSpan(*location.mutable_value())));
  }
  RETURN_IF_ERROR(blocks.Finish());
  RETURN_IF_ERROR(source.Finish());

  // Never commit what a reader would refuse. Plan has checked the entries.
  std::string bytes = EncodeRecord(manifest_);
  RETURN_IF_ERROR(DecodeSummary(bytes, "the new manifest").status());
  RETURN_IF_ERROR(CheckLocations(manifest_));
  return bytes;
}

}  // namespace relight
