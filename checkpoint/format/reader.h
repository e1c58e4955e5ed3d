// Reads one checkpoint's two files.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "checkpoint/format/source.h"
#include "checkpoint/fs/file_system.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

// Damage is DataLoss, and names the file and the entry. A newer format is an error of kind
// kMismatched. The tensor file stays open, so a rename or a removal does not disturb. Not
// thread-safe.
class Reader {
 public:
  // Verifies the manifest, and that the tensor file has the size that it gives.
  static absl::StatusOr<Reader> Open(FileSystem& fs, const std::string& manifest_path,
                                     const std::string& tensor_path);
  // The same for a manifest that is already verified.
  static absl::StatusOr<Reader> Open(FileSystem& fs, pb::Manifest manifest,
                                     const std::string& tensor_path);

  const pb::State& state() const { return manifest_->state(); }
  const pb::Manifest& manifest() const { return *manifest_; }
  // The checkpoint's directory.
  std::string path() const;

  // Checks every byte.
  absl::Status Verify();

  // Hands over every entry, aliases too, in chunks whose checksum has passed. On error the sink
  // may already have had some.
  absl::Status ReadAll(Sink sink);
  // The same for the entries with these indices.
  absl::Status ReadAll(absl::Span<const int> entries, Sink sink);
  // The same for a sink whose copies last until `staging` has awaited them.
  absl::Status ReadAll(absl::Span<const int> entries, Sink sink, Staging& staging);
  // The same for only those chunks that `wanted` accepts, by their entry and their offset in it.
  absl::Status ReadSome(absl::Span<const int> entries,
                        absl::FunctionRef<bool(int entry, uint64_t offset)> wanted, Sink sink,
                        Staging& staging);

  // `into` must have the entry's size.
  absl::Status ReadEntry(int entry, absl::Span<char> into);

  // Writes the tensor file's verified bytes to `to`. Does not sync.
  absl::Status CopyTensorFile(WritableFile& to);

 private:
  struct Chunk;
  using Visit = absl::FunctionRef<absl::Status(const Chunk&, std::string_view bytes)>;

  using SharedManifest = std::shared_ptr<const pb::Manifest>;

  static absl::StatusOr<Reader> OpenTensors(FileSystem& fs, SharedManifest manifest,
                                            const std::string& tensor_path);
  Reader(SharedManifest manifest, std::unique_ptr<ReadableFile> file, std::string tensor_path);
  void AddChunks(int entry, std::vector<Chunk>& chunks) const;
  absl::Status ReadWholeFile(Visit visit);
  // Visits them in the file's order.
  absl::Status ReadChunks(std::vector<Chunk> chunks, Staging& staging, Visit visit);
  absl::Status DamageError(const Chunk& chunk) const;

  SharedManifest manifest_;
  std::unique_ptr<ReadableFile> file_;
  std::string tensor_path_;
  std::vector<int> holders_;  // For each entry, the one that holds its bytes.
};

}  // namespace relight
