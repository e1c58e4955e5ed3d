#include "checkpoint/mirror/log_copies.h"

#include <cstdint>
#include <vector>

#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/log_folder.h"
#include "checkpoint/store/safe_writes.h"

namespace relight {

absl::Status SendLogCopies(FileSystem& fs, const pb::Options& options, const std::string& run_id,
                           bool only_longer) {
  const std::string here = LogFolder(options.dir(), run_id);
  const std::string there = LogFolder(options.mirror(), run_id);
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListIfPresent(fs, here));
  for (const std::string& name : names) {
    const std::string from = JoinPath(here, name);
    const std::string to = JoinPath(there, name);
    ASSIGN_OR_RETURN(const FileInfo own, fs.Stat(from));
    // An empty one is about to be refilled.
    if (own.size <= (only_longer ? fs.Stat(to).value_or(FileInfo()).size : 0)) continue;
    ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(fs, from, UINT64_MAX));
    RETURN_IF_ERROR(EnsureDirsBelow(fs, options.mirror(), there));
    RETURN_IF_ERROR(ReplaceFile(fs, to, text));
    fs.CopyMode(from, to);
  }
  return absl::OkStatus();
}

}  // namespace relight
