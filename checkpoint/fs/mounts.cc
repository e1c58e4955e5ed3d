#include "checkpoint/fs/mounts.h"

#include <mntent.h>

#include <cstdio>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/fs/files.h"

namespace relight {
namespace {

std::vector<std::string> FstabPoints(FileSystem& fs) {
  std::string text = ReadWholeFile(fs, "/etc/fstab", 1 << 20).value_or("");
  const std::unique_ptr<FILE, int (*)(FILE*)> table(fmemopen(text.data(), text.size(), "r"),
                                                    fclose);
  std::vector<std::string> points;
  char line[4096];
  for (mntent entry{}; table && getmntent_r(table.get(), &entry, line, sizeof line) != nullptr;) {
    if (entry.mnt_dir[0] == '/') points.emplace_back(entry.mnt_dir);
  }
  return points;
}

bool IsEmptyFolder(FileSystem& fs, const std::string& dir) {
  const auto names = fs.List(dir);
  return names.ok() && names->empty();
}

absl::Status NotMounted(const std::string& dir, std::string_view point, std::string_view remedy) {
  return absl::UnavailableError(
      absl::StrCat(dir, " lies in ", point, ", where nothing is mounted. ", remedy));
}

}  // namespace

absl::Status CheckMounted(FileSystem& fs, const std::string& dir) {
  const std::string path = fs.Resolve(dir);
  // Asked anew each time, since listing a folder can set off an automounter.
  const auto mounted = [&](std::string_view point) {
    return IsWithin(fs.MountOf(path).point, point);
  };

  // Empty or not: a script that ran before Drive was mounted leaves folders here.
  for (const char* point : {"/content/drive", "/content/gdrive"}) {
    if (IsWithin(path, point) && !mounted(point)) {
      return NotMounted(dir, point, absl::StrCat("Call google.colab.drive.mount('", point, "')."));
    }
  }

  constexpr std::string_view kRemedy = "Mount it or, if it is a plain folder, put any file in it.";
  for (const std::string& point : FstabPoints(fs)) {
    if (!IsWithin(path, point)) continue;
    const auto names = ListIfPresent(fs, point);
    if (names.ok() && names->empty() && !mounted(point)) return NotMounted(dir, point, kRemedy);
  }

  for (const std::string top : {"/mnt", "/media"}) {
    if (!IsWithin(path, top) || path == top) continue;
    const std::string point = path.substr(0, path.find('/', top.size() + 1));
    if (IsEmptyFolder(fs, point) && !mounted(top)) return NotMounted(dir, point, kRemedy);
  }
  return absl::OkStatus();
}

}  // namespace relight
