// Puts folders in a subdirectory and takes them out, in an order that power loss cannot hurt.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "checkpoint/store/survey.h"

namespace relight {

struct Destination {
  std::string root;  // Must exist.
  std::string_view subdir;
  std::string name;
  std::string run_id;  // A checkpoint of another run is not replaced.
  // So it is read back, and a newer checkpoint that is being written there is left alone.
  bool in_mirror = false;
};

// Writes and syncs the tensor file at the given path, and any other ranks' files beside it. Gives
// the manifest's bytes.
using WriteTensors = absl::FunctionRef<absl::StatusOr<std::string>(const std::string& path)>;

// Gives the new folder's path once it is durable. On error, nothing partial stays, if it can be
// removed, and the next call tries again if not. One caller at a time for each subdirectory.
absl::StatusOr<std::string> Commit(FileSystem& fs, const Destination& to, WriteTensors write);

// Completes or removes what interrupted commits and removals left, but for checkpoints newer than
// `through`. With `only`, it looks at no folder of another name. For whoever may call Commit.
absl::Status Sweep(FileSystem& fs, const std::string& root, std::string_view subdir,
                   const std::optional<pb::StateId>& through = std::nullopt,
                   std::string_view only = "");

// A path in `subdir` that nothing has: `name` or a twin of it, and then `ending`.
absl::StatusOr<std::string> UnusedPath(FileSystem& fs, const std::string& subdir,
                                       const std::string& name, std::string_view ending);

// Removes our files from the folders of the copies that are not `kept`.
absl::Status RemoveCopies(FileSystem& fs, const std::vector<Copy>& copies,
                          const std::vector<bool>& kept);

}  // namespace relight
