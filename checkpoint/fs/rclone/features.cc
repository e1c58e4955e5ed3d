#include "checkpoint/fs/rclone/features.h"

#include <map>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "checkpoint/fs/rclone/call.h"

namespace relight {

absl::StatusOr<RemoteFeatures> FeaturesOf(const std::string& address) {
  RemoteFeatures features;
  if (IsBucketAddress(address)) {
    features.has_checksums = features.has_buckets = true;
    features.may_be_drive = false;
    features.is_s3 = absl::StartsWith(address, "s3:");
    return features;
  }
  static std::mutex mutex;
  static auto& known = *new std::map<std::string, RemoteFeatures>;
  const std::lock_guard<std::mutex> lock(mutex);
  const std::string top = TopOf(address);
  if (known.count(top) > 0) return known[top];
  ASSIGN_OR_RETURN(const std::string answer,
                   CallRclone("ask about", top, {"backend", "features"}, kAnswerLimit));
  const std::string json = absl::StrReplaceAll(answer, {{" ", ""}, {"\t", ""}, {"\n", ""}});
  const auto says = [&](std::string_view text) { return absl::StrContains(json, text); };
  // A remote that wraps another, to encrypt for instance, does not say which.
  const bool wraps = says(R"("UnWrap":true)");
  features.has_checksums = says(R"("Hashes":[")");
  features.is_s3 = says(R"("String":"S3)");
  features.has_buckets = says(R"("BucketBased":true)");
  features.path_names_bucket = features.has_buckets && !wraps && says(R"("Root":"")");
  features.may_be_drive = says(R"("String":"Googledrive)") || (wraps && !features.has_buckets);
  return known[top] = features;
}

}  // namespace relight
