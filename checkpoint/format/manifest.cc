#include "checkpoint/format/manifest.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/record.h"

namespace relight {
namespace {

bool Covers(const google::protobuf::RepeatedField<uint32_t>& checksums, uint64_t bytes) {
  return static_cast<uint64_t>(checksums.size()) == ChunkCount(bytes);
}

bool Suits(const pb::Location& location, const pb::Entry& entry) {
  if (!entry.alias_of().empty()) return location.place_case() == pb::Location::PLACE_NOT_SET;
  if (location.has_value()) return location.value().size() == ByteSize(entry);
  return location.has_offset() && Covers(location.crc32c(), ByteSize(entry));
}

absl::Status CheckRanks(const pb::Manifest& manifest) {
  const pb::State& state = manifest.state();
  if (state.rank() < 0 || state.ranks() < 0 || state.rank() >= std::max(state.ranks(), 1) ||
      (manifest.parts_size() > 0 && manifest.parts_size() != state.ranks() - 1)) {
    return absl::DataLossError("its ranks do not add up");
  }
  if (manifest.tensor_files_size() != 1 ||
      manifest.tensor_files(0).rank() != static_cast<uint32_t>(state.rank())) {
    return absl::DataLossError(
        absl::StrCat("it does not describe exactly the tensor file of rank ", state.rank()));
  }
  return absl::OkStatus();
}

absl::Status CheckAllButLocations(const pb::Manifest& manifest) {
  RETURN_IF_ERROR(CheckState(manifest.state()));
  if (manifest.chunk_bytes() != kChunkBytes) {
    return absl::DataLossError(
        absl::StrCat("its chunks have ", manifest.chunk_bytes(), " bytes, not ", kChunkBytes));
  }
  RETURN_IF_ERROR(CheckRanks(manifest));
  const pb::TensorFile& file = manifest.tensor_files(0);
  if (file.header_bytes() > std::min(kMaxHeaderBytes, file.bytes()) ||
      !Covers(file.header_crc32c(), file.header_bytes())) {
    return absl::DataLossError("its description of the tensor file's header is invalid");
  }
  return absl::OkStatus();
}

absl::Status AsDamage(std::string_view path, const absl::Status& checked) {
  if (checked.ok()) return checked;
  return absl::DataLossError(absl::StrCat(path, " is damaged: ", checked.message()));
}

}  // namespace

std::string PartManifestName(int rank) { return absl::StrCat("rank-", rank, ".pb"); }
std::string TensorFileName(int rank) { return absl::StrCat("rank-", rank, ".safetensors"); }

std::optional<int> RankOfFile(std::string_view name) {
  int rank = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(name.substr(0, name.find('.')), "rank-"), &rank) ||
      rank < 0 || (name != PartManifestName(rank) && name != TensorFileName(rank))) {
    return std::nullopt;
  }
  return rank;
}

absl::Status CheckLocations(const pb::Manifest& manifest) {
  const auto& entries = manifest.state().entries();
  if (manifest.locations_size() != entries.size()) {
    return absl::DataLossError(absl::StrCat("it has ", entries.size(), " entries but ",
                                            manifest.locations_size(), " locations"));
  }
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  extents.reserve(entries.size());
  for (int i = 0; i < entries.size(); ++i) {
    const pb::Location& location = manifest.locations(i);
    if (!Suits(location, entries[i])) {
      return absl::DataLossError("the location of " + Quoted(entries[i].name()) + " is invalid");
    }
    if (location.has_offset()) extents.emplace_back(location.offset(), ByteSize(entries[i]));
  }
  if (!std::is_sorted(extents.begin(), extents.end())) std::sort(extents.begin(), extents.end());
  uint64_t end = 0;
  for (const auto& [offset, bytes] : extents) {
    if (offset != end) return absl::DataLossError("its entries overlap or leave a gap");
    end += bytes;
  }
  const pb::TensorFile& file = manifest.tensor_files(0);
  if (end != file.bytes() - file.header_bytes()) {
    return absl::DataLossError("its entries do not fill the tensor file");
  }
  return absl::OkStatus();
}

absl::Status DecodeManifest(std::string_view bytes, std::string_view path, pb::Manifest& into) {
  RETURN_IF_ERROR(DecodeRecord(bytes, path, into));
  RETURN_IF_ERROR(AsDamage(path, CheckAllButLocations(into)));
  return AsDamage(path, CheckLocations(into));
}

absl::StatusOr<pb::Manifest> DecodeManifest(std::string_view bytes, std::string_view path) {
  pb::Manifest manifest;
  RETURN_IF_ERROR(DecodeManifest(bytes, path, manifest));
  return manifest;
}

absl::StatusOr<pb::Manifest> DecodeSummary(std::string_view bytes, std::string_view path) {
  pb::Manifest summary;
  RETURN_IF_ERROR(DecodeRecord(
      bytes, path, summary,
      {pb::State::descriptor()->FindFieldByNumber(pb::State::kEntriesFieldNumber),
       pb::Manifest::descriptor()->FindFieldByNumber(pb::Manifest::kLocationsFieldNumber)}));
  RETURN_IF_ERROR(AsDamage(path, CheckAllButLocations(summary)));
  return summary;
}

absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& fs, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadWholeFile(fs, path, kMaxRecordBytes));
  return DecodeManifest(bytes, path);
}

absl::Status CheckTensorFileSize(const pb::Manifest& manifest, std::string_view path,
                                 uint64_t size) {
  const pb::TensorFile& file = manifest.tensor_files(0);
  if (size == file.bytes()) return absl::OkStatus();
  std::string message = absl::StrCat(path, " has ", size, " bytes instead of ", file.bytes());
  for (int i = 0; i < manifest.locations_size(); ++i) {
    const pb::Entry& entry = manifest.state().entries(i);
    const uint64_t begin = file.header_bytes() + manifest.locations(i).offset();
    if (manifest.locations(i).has_offset() && begin <= size && size < begin + ByteSize(entry)) {
      absl::StrAppend(&message, ": it is cut off at ", Quoted(entry.name()));
    }
  }
  return absl::DataLossError(message);
}

}  // namespace relight
