#include "runtime/logs/log_path.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"
#include "proto/options/folders.h"

namespace relight {

absl::StatusOr<std::string> ResolveLogPath(const std::string& path) {
  const std::string refused = absl::StrCat("cannot track the log '", path, "': ");
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  if (const absl::Status named = CheckFolderName(folder); !folder.empty() && !named.ok()) {
    return MisuseError(absl::StrCat(refused, named.message(), "."));
  }
  std::error_code error;
  const std::filesystem::path full =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (full == kNullDevice) return kNullDevice;
  for (const char* output : {"/dev/stdout", "/dev/stderr"}) {
    if (path == output || std::filesystem::equivalent(path, output, error)) {
      return MisuseError(refused + "the program's output goes there. Give the log its own file.");
    }
  }
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (folder == path || (exists(status) && !is_regular_file(status))) {
    return MisuseError(refused + "it is no plain file, so no line could be taken back.");
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return EnvironmentError(refused + error.message());
  }
  RETURN_IF_ERROR(Escalate(CheckMounted(RealFileSystem(), ParentOf(full.string())),
                           ErrorKind::kEnvironment, refused));
  return full.string();
}

}  // namespace relight
