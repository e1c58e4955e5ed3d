#include "recovery/supervisor/script_run.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"
#include "recovery/scripts/copies.h"
#include "recovery/scripts/disowned.h"

namespace relight {
namespace {

constexpr absl::Duration kTimeToLoad = absl::Minutes(2);

// Unlike last.pt, or two files that take turns, a name in a numbered series stands for one step.
bool IsInSeries(const ScriptCheckpoint& checkpoint, const std::vector<ScriptCheckpoint>& all) {
  const std::string& path = checkpoint.path;
  return all.size() > 2 &&
         path.find_first_of("0123456789", path.rfind('/') + 1) != std::string::npos;
}

}  // namespace

absl::StatusOr<ScriptRun> ScriptRun::Create(const pb::Options& options) {
  ASSIGN_OR_RETURN(ScriptResumer resumer,
                   ScriptResumer::Create(options.checkpoints(), options.resume_args()));
  return ScriptRun(std::move(resumer));
}

absl::Status ScriptRun::LoadDisowned(const std::string& run_dir) {
  ASSIGN_OR_RETURN(std::vector<ScriptCheckpoint> disowned, ReadDisowned(run_dir));
  resumer_.Disown(std::move(disowned));
  return absl::OkStatus();
}

ScriptResumer::Launch ScriptRun::BeginAttempt(const std::vector<std::string>& command, int attempt,
                                              bool older) {
  before_ = resumer_.Find();
  for (const ScriptCheckpoint& checkpoint : before_) seen_.insert(checkpoint.path);
  fell_back_ = older && resumer_.FallBack();
  ScriptResumer::Launch launch = resumer_.Prepare(command, attempt);
  checkpoint_ = launch.checkpoint;
  return launch;
}

bool ScriptRun::EndAttempt() {
  const std::vector<ScriptCheckpoint> after = resumer_.Find();
  std::vector<ScriptCheckpoint> written;
  wrote_new_name_ = false;
  for (const ScriptCheckpoint& checkpoint : after) {
    wrote_new_name_ |= seen_.count(checkpoint.path) == 0;
    const auto is_it = [&](const ScriptCheckpoint& other) { return other.IsSameFile(checkpoint); };
    if (absl::c_none_of(before_, is_it) && absl::c_none_of(written, is_it)) {
      written.push_back(checkpoint);
    }
  }
  if (written.empty()) return false;
  const bool reached_before = !reached_.insert(after.front().path).second;
  if (reached_before && IsInSeries(after.front(), after)) return false;
  // From an older checkpoint, the first one written only makes up the lost ground.
  return written.size() > (fell_back_ ? 1U : 0U);
}

bool ScriptRun::OnlyRewrote(absl::Duration lifetime) const {
  return lifetime < kTimeToLoad && !wrote_new_name_;
}

bool ScriptRun::CheckpointIsSuspect(absl::Duration lifetime) const {
  return lifetime < kTimeToLoad && !checkpoint_.empty() && resumer_.Find() == before_;
}

bool ScriptRun::HasOlder() const { return ScriptResumer(resumer_).FallBack().has_value(); }

void ScriptRun::NoteReplaced() { replacement_ = DescribeScriptCheckpoint(checkpoint_); }

absl::Status ScriptRun::UndoReplacement() {
  const bool untouched =
      replacement_ && DescribeScriptCheckpoint(replacement_->path) == *replacement_;
  return untouched ? scripts::UndoRestore(replacement_->path) : absl::OkStatus();
}

}  // namespace relight
