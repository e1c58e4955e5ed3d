#include "recovery/supervisor/script_run.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr absl::Duration kTimeToLoad = absl::Minutes(2);

std::vector<ScriptCheckpoint> Find(const std::string& glob) {
  return glob.empty() ? std::vector<ScriptCheckpoint>() : FindScriptCheckpoints(glob);
}

// Unlike last.pt, or two files that take turns, a name in a numbered series stands for one step.
bool IsInSeries(const ScriptCheckpoint& checkpoint, const std::vector<ScriptCheckpoint>& all) {
  const std::string& path = checkpoint.path;
  return all.size() > 2 &&
         path.find_first_of("0123456789", path.rfind('/') + 1) != std::string::npos;
}

}  // namespace

ScriptRun::ScriptRun(ScriptResumer resumer, const pb::Options& options)
    : resumer_(std::move(resumer)), glob_(options.checkpoints()), starting_over_(options.fresh()) {}

absl::StatusOr<ScriptRun> ScriptRun::Create(const pb::Options& options) {
  ASSIGN_OR_RETURN(ScriptResumer resumer,
                   ScriptResumer::Create(options.checkpoints(), options.resume_args()));
  return ScriptRun(std::move(resumer), options);
}

ScriptResumer::Launch ScriptRun::BeginAttempt(const std::vector<std::string>& command, int attempt,
                                              bool older) {
  before_ = Find(glob_);
  if (starting_over_ && !glob_.empty()) return {command, ""};
  fell_back_ = older && resumer_.FallBack();
  return resumer_.Prepare(command, attempt);
}

bool ScriptRun::EndAttempt() {
  const std::vector<ScriptCheckpoint> after = Find(glob_);
  const auto written = absl::c_count_if(after, [&](const ScriptCheckpoint& checkpoint) {
    return !absl::c_linear_search(before_, checkpoint);
  });
  if (written == 0) return false;
  starting_over_ = false;
  const bool reached_before = !reached_.insert(after.front().path).second;
  if (reached_before && IsInSeries(after.front(), after)) return false;
  // From an older checkpoint, the first one written only makes up the lost ground.
  return written > (fell_back_ ? 1 : 0);
}

bool ScriptRun::CheckpointIsSuspect(absl::Duration lifetime) const {
  return lifetime < kTimeToLoad && Find(glob_) == before_ && ScriptResumer(resumer_).FallBack();
}

}  // namespace relight
