#include "recovery/overlay/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "base/message.h"

namespace relight {

namespace fs = std::filesystem;

absl::StatusOr<std::unique_ptr<ScratchFolder>> ScratchFolder::Create(std::string_view name) {
  const char* given = std::getenv("TMPDIR");
  const std::string root = given != nullptr && *given != '\0' ? given : "/tmp";
  std::error_code ignored;
  std::string path = fs::absolute(absl::StrCat(root, "/relight-", name, "-XXXXXX"), ignored);
  if (mkdtemp(path.data()) == nullptr) {
    return absl::ErrnoToStatus(errno,
                               absl::StrCat("cannot make a scratch folder in ", root, " (TMPDIR)"));
  }
  return std::unique_ptr<ScratchFolder>(new ScratchFolder(std::move(path)));
}

ScratchFolder::~ScratchFolder() {
  std::error_code error;
  if (!kept_) {
    for (fs::recursive_directory_iterator entry(path_, error), end; !error && entry != end;
         entry.increment(error)) {
      if (fs::is_directory(entry->symlink_status(error))) {
        fs::permissions(entry->path(), fs::perms::owner_all, error);
      }
    }
    fs::remove_all(path_, error);
  }
  if (kept_ || error) Say("the scratch files are kept in ", path_);
}

}  // namespace relight
