#include "checkpoint/format/reader.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/block_io.h"
#include "checkpoint/fs/files.h"
#include "google/protobuf/arena.h"

namespace relight {
namespace {

constexpr int kHeader = -1;
// Reading across a gap this small is cheaper than another request.
constexpr uint64_t kMaxGapBytes = 64 << 10;

}  // namespace

// What one checksum covers.
struct Reader::Chunk {
  int entry;  // For whom it is read, which may be an alias, or kHeader.
  uint32_t crc;
  uint64_t offset;  // Within the entry.
  Extent extent;    // Within the file.
};

absl::StatusOr<Reader> Reader::Open(FileSystem& fs, const std::string& manifest_path,
                                    const std::string& tensor_path) {
  // Each entry has several small objects, which an arena makes and frees much faster.
  const auto arena = std::make_shared<google::protobuf::Arena>();
  auto* manifest = pb::Manifest::default_instance().New(arena.get());
  ASSIGN_OR_RETURN(const std::string bytes,
                   relight::ReadWholeFile(fs, manifest_path, kMaxRecordBytes));
  RETURN_IF_ERROR(DecodeManifest(bytes, manifest_path, *manifest));
  return OpenTensors(fs, SharedManifest(arena, manifest), tensor_path);
}

absl::StatusOr<Reader> Reader::Open(FileSystem& fs, pb::Manifest manifest,
                                    const std::string& tensor_path) {
  return OpenTensors(fs, std::make_shared<pb::Manifest>(std::move(manifest)), tensor_path);
}

absl::StatusOr<Reader> Reader::OpenTensors(FileSystem& fs, SharedManifest manifest,
                                           const std::string& tensor_path) {
  ASSIGN_OR_RETURN(auto file, fs.Open(tensor_path));
  RETURN_IF_ERROR(CheckTensorFileSize(*manifest, tensor_path, file->size()));
  return Reader(std::move(manifest), std::move(file), tensor_path);
}

Reader::Reader(SharedManifest manifest, std::unique_ptr<ReadableFile> file, std::string tensor_path)
    : manifest_(std::move(manifest)),
      file_(std::move(file)),
      tensor_path_(std::move(tensor_path)),
      holders_(state().entries_size()) {
  // Backwards, since an alias follows its target. Few entries are aliases.
  absl::flat_hash_map<std::string_view, std::vector<int>> aliases_of;
  for (int i = state().entries_size() - 1; i >= 0; --i) {
    const pb::Entry& entry = state().entries(i);
    holders_[i] = i;
    if (!entry.alias_of().empty()) {
      aliases_of[entry.alias_of()].push_back(i);
    } else if (!aliases_of.empty()) {
      const auto aliases = aliases_of.extract(entry.name());
      if (aliases.empty()) continue;
      for (const int alias : aliases.mapped()) holders_[alias] = i;
    }
  }
}

std::string Reader::path() const { return ParentOf(tensor_path_); }

absl::Status Reader::Verify() {
  return ReadWholeFile([](const Chunk&, std::string_view) { return absl::OkStatus(); });
}

absl::Status Reader::ReadAll(Sink sink) {
  std::vector<int> entries(holders_.size());
  std::iota(entries.begin(), entries.end(), 0);
  return ReadAll(entries, sink);
}

absl::Status Reader::ReadAll(absl::Span<const int> entries, Sink sink) {
  Staging staging;
  return ReadAll(entries, sink, staging);
}

absl::Status Reader::ReadAll(absl::Span<const int> entries, Sink sink, Staging& staging) {
  return ReadSome(entries, [](int, uint64_t) { return true; }, sink, staging);
}

absl::Status Reader::ReadSome(absl::Span<const int> entries,
                              absl::FunctionRef<bool(int entry, uint64_t offset)> wanted, Sink sink,
                              Staging& staging) {
  std::vector<Chunk> chunks;
  chunks.reserve(entries.size());
  for (const int entry : entries) {
    if (entry < 0 || entry >= state().entries_size()) {
      return absl::InvalidArgumentError(absl::StrCat(path(), " has no entry number ", entry));
    }
    AddChunks(entry, chunks);
    const std::string_view value = manifest_->locations(holders_[entry]).value();
    for (size_t offset = 0; offset < value.size(); offset += kChunkBytes) {
      if (!wanted(entry, offset)) continue;
      RETURN_IF_ERROR(sink(entry, offset, value.substr(offset, kChunkBytes)));
    }
  }
  const auto unwanted = [&](const Chunk& chunk) { return !wanted(chunk.entry, chunk.offset); };
  chunks.erase(std::remove_if(chunks.begin(), chunks.end(), unwanted), chunks.end());
  RETURN_IF_ERROR(staging.Await());
  return ReadChunks(std::move(chunks), staging, [&](const Chunk& chunk, std::string_view bytes) {
    return sink(chunk.entry, chunk.offset, bytes);
  });
}

absl::Status Reader::ReadEntry(int entry, absl::Span<char> into) {
  if (entry >= 0 && entry < state().entries_size() &&
      into.size() != ByteSize(state().entries(entry))) {
    return absl::InvalidArgumentError(
        absl::StrCat(path(), ": ", Quoted(state().entries(entry).name()), " has ",
                     ByteSize(state().entries(entry)), " bytes, not ", into.size()));
  }
  return ReadAll({entry}, [&](int, uint64_t offset, std::string_view bytes) {
    bytes.copy(into.data() + offset, bytes.size());
    return absl::OkStatus();
  });
}

absl::Status Reader::CopyTensorFile(WritableFile& to) {
  Staging staging;
  BlockWriter blocks(to, file_->size(), staging);
  RETURN_IF_ERROR(
      ReadWholeFile([&](const Chunk&, std::string_view bytes) { return blocks.Append(bytes); }));
  return blocks.Finish();
}

void Reader::AddChunks(int entry, std::vector<Chunk>& chunks) const {
  const pb::TensorFile& file = manifest_->tensor_files(0);
  const auto add = [&](const auto& checksums, uint64_t begin, uint64_t size) {
    for (uint64_t offset = 0; offset < size; offset += kChunkBytes) {
      const Extent extent{begin + offset, std::min<uint64_t>(kChunkBytes, size - offset)};
      chunks.push_back({entry, checksums[offset / kChunkBytes], offset, extent});
    }
  };
  if (entry == kHeader) {
    add(file.header_crc32c(), 0, file.header_bytes());
  } else if (const auto& location = manifest_->locations(holders_[entry]); location.has_offset()) {
    add(location.crc32c(), file.header_bytes() + location.offset(),
        ByteSize(state().entries(entry)));
  }
}

absl::Status Reader::ReadWholeFile(Visit visit) {
  std::vector<Chunk> chunks;
  AddChunks(kHeader, chunks);
  for (int entry = 0; entry < state().entries_size(); ++entry) {
    if (holders_[entry] == entry) AddChunks(entry, chunks);
  }
  Staging staging;
  return ReadChunks(std::move(chunks), staging, visit);
}

absl::Status Reader::ReadChunks(std::vector<Chunk> chunks, Staging& staging, Visit visit) {
  const auto earlier = [](const Chunk& a, const Chunk& b) {
    return a.extent.offset < b.extent.offset;
  };
  if (!std::is_sorted(chunks.begin(), chunks.end(), earlier)) {
    std::stable_sort(chunks.begin(), chunks.end(), earlier);
  }
  std::vector<Extent> blocks;
  std::vector<size_t> ends;  // For each block, the index after its last chunk.
  for (size_t i = 0; i < chunks.size(); ++i) {
    const auto [offset, bytes] = chunks[i].extent;
    if (blocks.empty() || offset + bytes - blocks.back().offset > kBlockBytes ||
        offset > blocks.back().offset + blocks.back().bytes + kMaxGapBytes) {
      blocks.push_back({offset, 0});
      ends.emplace_back();
    }
    blocks.back().bytes = offset + bytes - blocks.back().offset;
    ends.back() = i + 1;
  }

  const auto bytes_of = [&](size_t chunk, size_t block, std::string_view data) {
    const Extent& extent = chunks[chunk].extent;
    return data.substr(extent.offset - blocks[block].offset, extent.bytes);
  };
  std::vector<uint32_t> found(chunks.size());
  const auto sum = [&](size_t block, std::string_view data) {
    for (size_t i = block == 0 ? 0 : ends[block - 1]; i < ends[block]; ++i) {
      found[i] = Crc32c(bytes_of(i, block, data));
    }
  };
  size_t next = 0;
  return ReadExtents(*file_, blocks, staging, sum, [&](size_t block, std::string_view data) {
    for (; next < ends[block]; ++next) {
      if (found[next] != chunks[next].crc) return DamageError(chunks[next]);
      RETURN_IF_ERROR(visit(chunks[next], bytes_of(next, block, data)));
    }
    return absl::OkStatus();
  });
}

absl::Status Reader::DamageError(const Chunk& chunk) const {
  return absl::DataLossError(absl::StrCat(
      tensor_path_, ": ",
      chunk.entry == kHeader ? "the header" : Quoted(state().entries(chunk.entry).name()),
      " is damaged: the checksum of its bytes ", chunk.offset, " to ",
      chunk.offset + chunk.extent.bytes - 1, " does not match"));
}

}  // namespace relight
