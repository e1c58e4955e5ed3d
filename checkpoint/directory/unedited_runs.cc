#include "checkpoint/directory/unedited_runs.h"

#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/retention.h"

namespace relight {

bool MustStartOver(FileSystem& fs, const pb::Options& options, const std::string& digest) {
  if (options.has_resume_step() || options.diagnose()) return false;
  std::vector<pb::RunRecord> records;
  for (const std::string& root : {options.dir(), options.mirror()}) {
    if (root.empty()) continue;
    if (auto record = ReadRunRecord(fs, root).value_or(std::nullopt)) records.push_back(*record);
  }
  const auto goes_on = [&](const pb::RunRecord& record) {
    const bool is_anothers = !record.unedited().empty() && record.unedited() != digest;
    if (is_anothers) return options.allow_changes();
    return absl::c_none_of(records, [&](const pb::RunRecord& copy) {
      return copy.run_id() == record.run_id() && copy.has_ended();
    });
  };
  return !records.empty() && absl::c_none_of(records, goes_on);
}

absl::Status DiscardIfEnded(FileSystem& fs, const std::string& root, const std::string& digest) {
  const std::optional<pb::RunRecord> record = ReadRunRecord(fs, root).value_or(std::nullopt);
  if (digest.empty() || !record || record->unedited() != digest || !record->has_ended())
    return absl::OkStatus();
  return DeleteUnlessKept(fs, root, record->run_id());
}

}  // namespace relight
