#include "checkpoint/fs/rclone/unfinished_uploads.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/address.h"
#include "checkpoint/fs/rclone/call.h"
#include "checkpoint/fs/rclone/features.h"
#include "checkpoint/fs/write_guard.h"

namespace relight {
namespace {

// As "/BUCKET/KEY". rclone takes `address` for a prefix of names, and not for a folder.
std::vector<std::string> UploadsAt(const std::string& address) {
  const std::string json =
      CallRclone("list", address, {"backend", "list-multipart-uploads"}, kAnswerLimit).value_or("");
  std::vector<std::string> uploads;
  std::string_view bucket;
  for (std::string_view line : absl::StrSplit(json, '\n')) {
    if (absl::ConsumePrefix(&line, "\t\"")) bucket = line.substr(0, line.find('"'));
    if (absl::ConsumePrefix(&line, "\t\t\t\"Key\": \""))
      uploads.push_back(absl::StrCat("/", bucket, "/", line.substr(0, line.rfind('"'))));
  }
  return uploads;
}

}  // namespace

void AbortUnfinishedUploads(const std::string& dir, const std::vector<std::string>& prefixes,
                            absl::Duration age) {
  if (!IsAddress(dir) || !FeaturesOf(dir).value_or(RemoteFeatures()).is_s3) return;
  const std::vector<std::string> all = UploadsAt(dir);
  for (const std::string& prefix : prefixes) {
    const std::string address = absl::StrCat(dir, "/", prefix);
    const std::string path = address.substr(address.find_first_not_of('/', dir.find(':', 1) + 1));
    const auto is_ours = [&](const std::string& one) { return absl::StrContains(one, "/" + path); };
    if (absl::c_none_of(all, is_ours)) continue;
    // rclone aborts all that the store lists, and a store may not heed the prefix.
    const std::vector<std::string> listed = UploadsAt(address);
    if (listed.empty() || !absl::c_all_of(listed, is_ours) || !WriteGuard::CheckAll().ok())
      continue;
    CallRclone(
        "clean up", address,
        {"backend", "cleanup", "-o", absl::StrCat("max-age=", absl::ToInt64Seconds(age), "s")},
        kAnswerLimit)
        .IgnoreError();
  }
}

}  // namespace relight
