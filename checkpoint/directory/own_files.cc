#include "checkpoint/directory/own_files.h"

#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/log_folder.h"
#include "re2/re2.h"

namespace relight {
namespace {

bool IsRunOrMirror(const std::string& prefix) {
  const std::string marks[] = {absl::StrCat(kLockName, ".pb"), kJournalName, kMirrorMarkerName};
  return absl::c_any_of(
      marks, [&](const std::string& mark) { return access((prefix + mark).c_str(), F_OK) == 0; });
}

std::string AnyOf(std::initializer_list<std::string_view> names) {
  const auto quote = [](std::string* out, std::string_view name) { *out += RE2::QuoteMeta(name); };
  return "(?:" + absl::StrJoin(names, "|", quote) + ")";
}

std::string OwnNames() {
  const std::string files =
      AnyOf({kJournalName, kRunRecordName, kMirrorRecordName, kMirrorMarkerName, "before-fresh.pb",
             "seed", "report.html", "reproduce.sh", "last-fault.json"});
  const std::string folders =
      AnyOf({kFrozenSubdir, kLineageSubdir, kPartsSubdir, kSetAsideSubdir, kBackupsSubdir,
             kEarlierSubdir, "machines", "diagnosis", kTrackedLogsSubdir});
  // A script may well have folders of its own with the last three names.
  return absl::StrCat(
      "(?s)(?:", files, R"(|script-\w+\.pb|)", kLockName, R"((?:-\d+)?(?:\.pb)?)(?:\.partial)?|)",
      folders, R"(/.*|logs/attempt-\d+.*|)", kCheckpointsSubdir,
      R"(/step-\d{9,}[^/]*/(?:manifest|rank-\d+)[^/]*|)", kScriptsSubdir, R"(/copy-\d{6,}/.*)");
}

}  // namespace

bool IsRelightsFile(const std::string& path) {
  static const RE2* const own = new RE2(OwnNames(), RE2::Latin1);
  for (size_t start = 0;; ++start) {
    if (RE2::FullMatch(path.substr(start), *own) && IsRunOrMirror(path.substr(0, start))) {
      return true;
    }
    start = path.find('/', start);
    if (start == std::string::npos) return false;
  }
}

}  // namespace relight
