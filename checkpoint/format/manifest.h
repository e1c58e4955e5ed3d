// What makes a manifest valid.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/format/source.h"
#include "checkpoint/fs/file_system.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

inline constexpr char kManifestName[] = "manifest.pb";
inline constexpr char kTensorFileName[] = "rank-0.safetensors";

// "rank-2.pb" and "rank-2.safetensors"
std::string PartManifestName(int rank);
std::string TensorFileName(int rank);
// The rank in either of those names.
std::optional<int> RankOfFile(std::string_view name);

// The most that the safetensors library reads.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

constexpr uint64_t ChunkCount(uint64_t bytes) { return (bytes + kChunkBytes - 1) / kChunkBytes; }

// These fail as DecodeRecord does, also unless the state is valid and the checksums cover every
// byte of the tensor file exactly once.
absl::StatusOr<pb::Manifest> DecodeManifest(std::string_view bytes, std::string_view path);
absl::StatusOr<pb::Manifest> ReadManifest(FileSystem& fs, const std::string& path);
absl::Status DecodeManifest(std::string_view bytes, std::string_view path, pb::Manifest& into);

// The manifest without its entries and locations, which only its checksum vouches for.
absl::StatusOr<pb::Manifest> DecodeSummary(std::string_view bytes, std::string_view path);

// DataLoss unless the locations suit the entries and fill the manifest's tensor file.
absl::Status CheckLocations(const pb::Manifest& manifest);

// DataLoss unless the tensor file at `path`, of `size` bytes, is as long as the manifest says.
absl::Status CheckTensorFileSize(const pb::Manifest& manifest, std::string_view path,
                                 uint64_t size);

}  // namespace relight
