#include "checkpoint/directory/run_directory.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/mirror/replaced_runs.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/layout.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/store.h"

namespace relight {
namespace {

bool Holds(FileSystem& fs, const std::string& dir, const pb::RunRecord& run) {
  const auto record = ReadRunRecord(fs, dir).value_or(std::nullopt);
  if (record) return record->run_id() == run.run_id();
  return ReadHistory(fs, dir, "").value_or(pb::History()).run_id() == run.run_id();
}

// Whether `command` has the run's own directory, or what stands for it on a new machine.
bool HasRunsDirectory(FileSystem& fs, const pb::RunRecord& command, const pb::RunRecord& run) {
  if (command.dir() == run.dir() || Holds(fs, command.dir(), run)) return true;
  return command.name() == run.name() &&
         (command.working_dir() == run.working_dir() || !Holds(fs, run.dir(), run));
}

absl::Status CheckMirrorIsOurs(FileSystem& fs, const pb::Options& options,
                               const pb::RunRecord& command, const pb::RunRecord& run) {
  const bool same_command = !CompareOrigins(command.origin(), run.origin()).any();
  const bool is_free = options.fresh() && !run.unedited().empty() && run.has_ended();
  if (is_free || HasRunsDirectory(fs, command, run) ||
      (!options.fresh() && (same_command || options.allow_changes()))) {
    return absl::OkStatus();
  }
  return MismatchError(
      absl::StrCat("the mirror ", options.mirror(), " belongs to the run in ", run.dir(),
                   same_command ? "" : ", which has other arguments or another program",
                   ". Give this run a mirror of its own",
                   options.fresh() ? "."
                                   : absl::StrCat(" or, if it is that very run, continue it with ",
                                                  OptionAdvice("allow-changes"), ".")));
}

struct ReachedMirror {
  // Empty if it cannot be reached. It may be another experiment's, so nothing in it is then adopted
  // or disowned.
  std::string path;
  std::optional<pb::RunRecord> record;
};

// Only a directory with checkpoints of its own can do without its mirror.
absl::StatusOr<ReachedMirror> ReachMirror(FileSystem& fs, const pb::Options& options) {
  if (options.mirror().empty()) return ReachedMirror();
  const absl::Status mounted = CheckMirror(fs, options.dir(), options.mirror(), /*starting=*/true);
  const auto record = mounted.ok() ? ReadRunRecord(fs, options.mirror()) : mounted;
  if (record.ok()) return ReachedMirror{options.mirror(), *record};
  if (!ConcernsOneCopy(record.status())) return record.status();
  ASSIGN_OR_RETURN(const bool has_own, HasCheckpoints(fs, options.dir(), ""));
  if (!has_own) return UnreachableMirrorError(options.dir(), record.status());
  return ReachedMirror();
}

bool AreOfOneLineage(const pb::History& one, const pb::History& other) {
  return one.run_id() == other.run_id() && CurrentLineage(one) == CurrentLineage(other);
}

// Whether nothing has trained in `dir`, or another machine has since started over or gone back.
bool IsBehindMirror(FileSystem& fs, const std::string& dir, const std::string& mirror) {
  if (!fs.Stat(JoinPath(dir, kRunRecordName)).ok() && !HasCheckpoints(fs, dir, "").value_or(true))
    return true;
  const pb::History own = ReadHistory(fs, dir, "").value_or(pb::History());
  return !AreOfOneLineage(own, ReadHistory(fs, dir, mirror).value_or(own));
}

}  // namespace

RunDirectory::RunDirectory(FileSystem& fs, pb::Options options, pb::History history,
                           pb::RunRecord command)
    : fs_(fs),
      options_(std::move(options)),
      history_(std::move(history)),
      command_(std::move(command)) {}

absl::Status RunDirectory::Lock(const LockOptions& options) {
  ASSIGN_OR_RETURN(lock_, RunLock::Acquire(fs_, options_.dir(), options));
  return absl::OkStatus();
}

bool RunDirectory::Relock() { return IsUnchanged() && Lock({}).ok(); }

bool RunDirectory::IsUnchanged() const {
  const absl::StatusOr<pb::History> now = ReadHistory(fs_, options_.dir(), "");
  return now.ok() && AreOfOneLineage(*now, history_);
}

absl::Status RunDirectory::CheckLock(bool anew) const {
  if (lock_ == nullptr) return absl::OkStatus();
  return anew ? lock_->Refresh() : lock_->ownership();
}

absl::StatusOr<pb::RunRecord> RunDirectory::FindUnfinishedElsewhere(
    const pb::RunRecord& command) const {
  ASSIGN_OR_RETURN(const ReachedMirror mirror, ReachMirror(fs_, options_));
  if (!mirror.record || mirror.record->has_ended() ||
      !HasRunsDirectory(fs_, command, *mirror.record) ||
      !IsBehindMirror(fs_, options_.dir(), mirror.path)) {
    return pb::RunRecord();
  }
  return *mirror.record;
}

absl::StatusOr<RunDirectory::Admission> RunDirectory::Admit(pb::RunRecord command) {
  const std::string& dir = options_.dir();
  ASSIGN_OR_RETURN(const ReachedMirror reached, ReachMirror(fs_, options_));
  const auto& [mirror, mirrored] = reached;
  const pb::History own = ReadHistory(fs_, dir, "").value_or(pb::History());
  // The last command may have ended before it had carried out --fresh there.
  if (mirrored && !Replaces(own, mirrored->run_id()))
    RETURN_IF_ERROR(CheckMirrorIsOurs(fs_, options_, command, *mirrored));
  command_ = std::move(command);

  Admission admission;
  if (options_.fresh()) {
    ASSIGN_OR_RETURN(history_, NameFreshRun(fs_, dir, mirror));
    return admission;
  }
  ASSIGN_OR_RETURN(history_, LoadHistory(fs_, dir, mirror));
  if (Replaces(history_, own.run_id())) {
    admission.warnings.push_back(absl::StrCat(
        "another command has started over in ", mirror, " with ", OptionAdvice("fresh"),
        ". This one continues the new run, and the old run's checkpoints here no longer count."));
    SetReplacedCheckpointsAside(fs_, dir, history_).IgnoreError();
  }
  for (const char* subdir : {kCheckpointsSubdir, kFrozenSubdir})
    Sweep(fs_, dir, subdir).IgnoreError();
  ASSIGN_OR_RETURN(const std::optional<pb::RunRecord> local, ReadRunRecord(fs_, dir));
  // Another machine may have ended the run since.
  for (const auto& record : {local, mirrored}) {
    if (!record || record->run_id() != history_.run_id()) continue;
    if (admission.earlier.run_id().empty() || Newer(record->ended(), admission.earlier.ended())) {
      admission.earlier = *record;
    }
  }
  // The last committer may have died with every rank's part written.
  if (const auto left = CommitParts(fs_, dir, history_); !left.ok()) {
    admission.warnings.push_back(
        absl::StrCat("cannot commit an earlier save: ", left.status().message()));
  }
  return admission;
}

absl::StatusOr<std::string> RunDirectory::StartOver(bool is_unedited) {
  if (!options_.fresh()) return "";
  const std::string& dir = options_.dir();
  const bool leaves_nothing = is_unedited && !HasCheckpoints(fs_, dir, "").value_or(true);
  ASSIGN_OR_RETURN(std::string aside, SetAside(fs_, dir, history_));
  options_.set_fresh(false);
  if (leaves_nothing) return "";
  return aside;
}

void RunDirectory::Begin() {
  // On a full disk, the record and the state may still reach the mirror.
  if (command_.run_id().empty()) WriteCommand().IgnoreError();
}

absl::Status RunDirectory::Fork(const pb::Fork& fork) {
  Begin();
  ASSIGN_OR_RETURN(history_, AppendFork(fs_, options_.dir(), history_, fork));
  return absl::OkStatus();
}

absl::Status RunDirectory::NoteFollowed() {
  command_.set_followed(true);
  ASSIGN_OR_RETURN(std::optional<pb::RunRecord> record, ReadRunRecord(fs_, options_.dir()));
  if (!record || record->run_id() != history_.run_id()) return absl::OkStatus();
  record->set_followed(true);
  return WriteRunRecord(fs_, options_.dir(), *record);
}

absl::Status RunDirectory::End(const pb::StateId& state) {
  *command_.mutable_ended() = state;
  return WriteCommand();
}

absl::Status RunDirectory::WriteCommand() {
  command_.set_run_id(history_.run_id());
  return WriteRunRecord(fs_, options_.dir(), command_);
}

absl::Status RunDirectory::Prune() { return Store(fs_, options_.dir()).Prune(options_, history_); }

MirrorResult RunDirectory::UpdateMirror(MirrorHints hints) {
  if (!command_.run_id().empty()) hints.record = command_;
  return MirrorPass(fs_, options_, history_, hints);
}

}  // namespace relight
