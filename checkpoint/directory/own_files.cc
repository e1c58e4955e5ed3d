#include "checkpoint/directory/own_files.h"

#include <unistd.h>

#include "absl/algorithm/container.h"
#include "re2/re2.h"

namespace relight {
namespace {

bool IsRunOrMirror(const std::string& prefix) {
  const auto marks = {"lock.pb", "journal.jsonl", "relight-mirror.txt"};
  return absl::c_any_of(
      marks, [&](const char* mark) { return access((prefix + mark).c_str(), F_OK) == 0; });
}

}  // namespace

bool IsRelightsFile(const std::string& path) {
  static const LazyRE2 kOwn = {
      R"((?s)(?:lock(?:-\d+)?(?:\.pb)?|(?:run|mirror|before-fresh|script-\w+)\.pb|journal\.jsonl|)"
      R"(seed|report\.html|reproduce\.sh|last-fault\.json|relight-mirror\.txt)(?:\.partial)?|)"
      R"(logs/attempt-\d+.*|checkpoints/step-\d{9,}[^/]*/(?:manifest|rank-\d+)[^/]*|)"
      R"(scripts/copy-\d{6,}/.*|)"
      R"((?:frozen|lineage|parts|machines|diagnosis|set-aside|before-restart|earlier)/.*)",
      RE2::Latin1};
  for (size_t start = 0;; ++start) {
    if (RE2::FullMatch(path.substr(start), *kOwn) && IsRunOrMirror(path.substr(0, start))) {
      return true;
    }
    start = path.find('/', start);
    if (start == std::string::npos) return false;
  }
}

}  // namespace relight
