// Produces the bytes of one checkpoint's two files.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/format/source.h"
#include "checkpoint/fs/file_system.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

// Every entry has its place from Plan on, and Write consumes the writer. Not thread-safe.
class Writer {
 public:
  // Lays the files out. InvalidArgument if the state is beyond the format's limits.
  static absl::StatusOr<Writer> Plan(pb::State state, const pb::History& history);

  uint64_t tensor_file_bytes() const { return manifest_.tensor_files(0).bytes(); }

  // Appends the tensor file to `file`, without syncing it, and gives the manifest's bytes.
  absl::StatusOr<std::string> Write(Source& source, WritableFile& file) &&;

 private:
  Writer() = default;
  void PlaceEntries();

  pb::Manifest manifest_;
  std::string header_;
  std::vector<int> in_file_;  // Entries, in the tensor file's order.
};

}  // namespace relight
