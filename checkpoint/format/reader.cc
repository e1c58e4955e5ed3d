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
  ASSIGN_OR_RETURN(pb::Manifest manifest, ReadManifest(fs, manifest_path));
  return Open(fs, std::move(manifest), tensor_path);
}

absl::StatusOr<Reader> Reader::Open(FileSystem& fs, pb::Manifest manifest,
                                    const std::string& tensor_path) {
  ASSIGN_OR_RETURN(auto file, fs.Open(tensor_path));
  RETURN_IF_ERROR(CheckTensorFileSize(manifest, tensor_path, file->size()));
  return Reader(std::move(manifest), std::move(file), tensor_path);
}

Reader::Reader(pb::Manifest manifest, std::unique_ptr<ReadableFile> file, std::string tensor_path)
    : manifest_(std::move(manifest)), file_(std::move(file)), tensor_path_(std::move(tensor_path)) {
  absl::flat_hash_map<std::string_view, int> index_of;
  for (const pb::Entry& entry : state().entries()) {
    index_of[entry.name()] = static_cast<int>(holders_.size());
    holders_.push_back(index_of[entry.alias_of().empty() ? entry.name() : entry.alias_of()]);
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
  std::vector<Chunk> chunks;
  for (const int entry : entries) {
    if (entry < 0 || entry >= state().entries_size()) {
      return absl::InvalidArgumentError(absl::StrCat(path(), " has no entry number ", entry));
    }
    AddChunks(entry, chunks);
    const std::string_view value = manifest_.locations(holders_[entry]).value();
    for (size_t offset = 0; offset < value.size(); offset += kChunkBytes) {
      RETURN_IF_ERROR(sink(entry, offset, value.substr(offset, kChunkBytes)));
    }
  }
  return ReadChunks(std::move(chunks), [&](const Chunk& chunk, std::string_view bytes) {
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
  BlockWriter blocks(to, file_->size());
  RETURN_IF_ERROR(
      ReadWholeFile([&](const Chunk&, std::string_view bytes) { return blocks.Append(bytes); }));
  return blocks.Finish();
}

void Reader::AddChunks(int entry, std::vector<Chunk>& chunks) const {
  const pb::TensorFile& file = manifest_.tensor_files(0);
  const auto add = [&](const auto& checksums, uint64_t begin, uint64_t size) {
    for (uint64_t offset = 0; offset < size; offset += kChunkBytes) {
      const Extent extent{begin + offset, std::min<uint64_t>(kChunkBytes, size - offset)};
      chunks.push_back({entry, checksums[offset / kChunkBytes], offset, extent});
    }
  };
  if (entry == kHeader) {
    add(file.header_crc32c(), 0, file.header_bytes());
  } else if (const auto& location = manifest_.locations(holders_[entry]); location.has_offset()) {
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
  return ReadChunks(std::move(chunks), visit);
}

absl::Status Reader::ReadChunks(std::vector<Chunk> chunks, Visit visit) {
  std::stable_sort(chunks.begin(), chunks.end(), [](const Chunk& a, const Chunk& b) {
    return a.extent.offset < b.extent.offset;
  });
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

  size_t next = 0;
  return ReadExtents(*file_, blocks, [&](size_t block, std::string_view data) -> absl::Status {
    for (; next < ends[block]; ++next) {
      const Chunk& chunk = chunks[next];
      const auto bytes =
          data.substr(chunk.extent.offset - blocks[block].offset, chunk.extent.bytes);
      RETURN_IF_ERROR(Check(chunk, bytes));
      RETURN_IF_ERROR(visit(chunk, bytes));
    }
    return absl::OkStatus();
  });
}

absl::Status Reader::Check(const Chunk& chunk, std::string_view bytes) const {
  if (Crc32c(bytes) == chunk.crc) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      tensor_path_, ": ",
      chunk.entry == kHeader ? "the header" : Quoted(state().entries(chunk.entry).name()),
      " is damaged: the checksum of its bytes ", chunk.offset, " to ",
      chunk.offset + bytes.size() - 1, " does not match"));
}

}  // namespace relight
