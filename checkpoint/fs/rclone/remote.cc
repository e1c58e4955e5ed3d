#include "checkpoint/fs/rclone/remote.h"

#include <unistd.h>

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace relight {
namespace {

constexpr std::string_view kS3 = "s3://";
constexpr std::string_view kGoogle = "gs://";

bool WouldMislead(std::string_view name) {
  constexpr std::string_view kFlags[] = {
      "DRY_RUN",   "DUMP",      "EXCLUDE", "FILES_FROM",  "FILTER",       "HASH_FILTER",
      "IGNORE_",   "IMMUTABLE", "INCLUDE", "INTERACTIVE", "LOG_",         "MAX_AGE",
      "MAX_DEPTH", "MAX_SIZE",  "MIN_AGE", "MIN_SIZE",    "PROGRESS",     "QUIET",
      "RC",        "SIZE_ONLY", "STATS",   "SYSLOG",      "USE_JSON_LOG", "VERBOSE"};
  return absl::ConsumePrefix(&name, "RCLONE_") &&
         absl::c_any_of(kFlags,
                        [&](std::string_view flag) { return absl::StartsWith(name, flag); });
}

// Of AWS's variables, rclone itself reads only those with credentials in every version.
void AddS3Defaults(Variables& variables) {
  constexpr std::pair<const char*, const char*> kSame[] = {
      {"AWS_ENDPOINT_URL_S3", "RCLONE_S3_ENDPOINT"},
      {"AWS_ENDPOINT_URL", "RCLONE_S3_ENDPOINT"},
      {"AWS_REGION", "RCLONE_S3_REGION"},
      {"AWS_DEFAULT_REGION", "RCLONE_S3_REGION"},
      {"AWS_CA_BUNDLE", "RCLONE_CA_CERT"}};
  for (const auto& [aws, rclone] : kSame) {
    const auto given = variables.find(aws);
    if (given != variables.end() && !given->second.empty())
      variables.emplace(rclone, given->second);
  }
  variables.emplace("RCLONE_S3_PROVIDER", variables.count("RCLONE_S3_ENDPOINT") ? "Other" : "AWS");
  variables.emplace("RCLONE_S3_ENV_AUTH", "true");
  variables.emplace("RCLONE_S3_NO_CHECK_BUCKET", "true");  // Or it would try to create it.
}

bool IsSecret(std::string_view name) {
  constexpr std::string_view kWords[] = {"KEY", "PASS", "SAS_", "SECRET", "TOKEN"};
  return absl::c_any_of(kWords, [&](auto word) { return absl::StrContains(name, word); });
}

void CutCredentialsFromUrl(std::string& word) {
  const size_t scheme = word.find("://");
  if (scheme == std::string::npos) return;
  if (const size_t query = word.find('?', scheme); query != std::string::npos) {
    word.erase(query, word.find('"', query) - query);
  }
  const size_t host = scheme + 3;
  const size_t at = word.rfind('@', word.find('/', host));
  if (at != std::string::npos && at >= host) word.erase(host, at + 1 - host);
}

}  // namespace

std::string TopOf(std::string_view address) {
  const size_t end =
      IsBucketAddress(address) ? address.find('/', kS3.size()) : address.find(':', 1) + 1;
  return std::string(address.substr(0, end));
}

bool IsBucketAddress(std::string_view address) {
  return absl::StartsWith(address, kS3) || absl::StartsWith(address, kGoogle);
}

std::string RcloneName(std::string_view address) {
  if (absl::ConsumePrefix(&address, kS3)) return absl::StrCat(":s3:", address);
  if (absl::ConsumePrefix(&address, kGoogle)) return absl::StrCat(":gcs:", address);
  return std::string(address);
}

Variables RcloneVariables(std::string_view address) {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::pair<std::string, std::string> pair = absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    if (!WouldMislead(pair.first)) variables.insert(std::move(pair));
  }
  if (absl::StartsWith(address, kS3)) AddS3Defaults(variables);
  if (absl::StartsWith(address, kGoogle)) {
    variables.emplace("RCLONE_GCS_ENV_AUTH", "true");
    variables.emplace("RCLONE_GCS_NO_CHECK_BUCKET", "true");
    variables.emplace("RCLONE_GCS_BUCKET_POLICY_ONLY", "true");  // New buckets refuse ACLs.
  }
  variables.erase("AWS_CA_BUNDLE");  // With it, rclone refuses to use S3 at all.
  variables.emplace("RCLONE_DRIVE_USE_TRASH", "false");  // The trash counts against the quota.
  return variables;
}

std::string WithoutCredentials(std::string_view text, const Variables& variables) {
  constexpr size_t kShortestSecret = 6;  // Hiding a value such as "1" would garble the text.
  std::vector<std::pair<std::string_view, std::string_view>> secrets;
  for (const auto& [name, value] : variables) {
    if (IsSecret(name) && value.size() >= kShortestSecret) secrets.emplace_back(value, "***");
  }
  std::vector<std::string> words = absl::StrSplit(absl::StrReplaceAll(text, secrets), ' ');
  absl::c_for_each(words, CutCredentialsFromUrl);
  return absl::StrJoin(words, " ");
}

}  // namespace relight
