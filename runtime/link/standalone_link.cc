#include "runtime/link/standalone_link.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/directory/run_lock.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/store.h"
#include "proto/options/folders.h"
#include "proto/options/options.h"

namespace relight {
namespace {

class StandaloneLink final : public Link {
 public:
  absl::StatusOr<pb::ToWorker> Request(const pb::FromWorker& request,
                                       std::vector<UniqueFd>* /*descriptors*/) override {
    pb::ToWorker reply;
    if (request.has_open()) {
      RETURN_IF_ERROR(Open(request.open(), *reply.mutable_opened()));
    } else if (request.has_resume()) {
      RETURN_IF_ERROR(Plan(request.resume(), *reply.mutable_plan()));
    } else if (request.has_begin()) {
      RETURN_IF_ERROR(Begin());
      if (request.begin().has_fork()) {
        ASSIGN_OR_RETURN(history_,
                         AppendFork(fs_, options_.dir(), history_, request.begin().fork()));
      }
      *reply.mutable_forked()->mutable_history() = history_;
    }
    return reply;
  }

  void Note(const pb::FromWorker& note, const std::vector<int>& /*descriptors*/) override {
    if (note.has_wrote()) PruneAndMirror(note.wrote().id());
    if (note.has_restored()) SayRestored(note.restored());
    if (note.finished().has_id()) AwaitExit(note.finished().id());
    if (note.restored().finished() && !options_.has_resume_step()) AwaitExit(note.restored().id());
    if (note.has_fault()) {
      const pb::Fault& fault = note.fault();
      Say(fault.error(), fault.scope().empty() ? "" : ", in ", fault.scope(),
          fault.noticed_by().empty() ? "" : ", noticed by ", fault.noticed_by(),
          "\nrun the command again to resume from the last checkpoint");
    }
  }

  std::optional<pb::ToWorker::Saved> TakeSaved(bool /*wait*/) override {
    pb::ToWorker::Saved saved;
    saved.set_ok(true);
    return saved;
  }
  bool PredecessorGone(bool /*wait*/) override { return true; }
  absl::Status CheckLock(bool anew) override {
    if (lock_ == nullptr) return absl::OkStatus();
    return anew ? lock_->Refresh() : lock_->ownership();
  }
  void RunClosed() override { lock_.reset(); }
  absl::Status ProgramEnded(bool well) override {
    bool mirrored = true;
    for (const auto& [dir, ended] : std::exchange(ended_, {})) {
      if (!well) continue;
      if (dir == options_.dir()) lock_.reset();
      mirrored &= RecordEnd(ended);
    }
    trained_.clear();
    return mirrored ? absl::OkStatus() : StorageError("the mirror lacks the final state");
  }

  bool supervised() const override { return false; }
  bool standby() const override { return false; }
  uint32_t launch() const override { return 1; }
  SharedProgress& progress() override { return progress_; }

 private:
  // A run whose loop is over. Only the process's exit code tells whether it has ended well.
  struct Ended {
    pb::Options options;
    pb::History history;
    pb::RunRecord record;
  };

  void CloseAfterFork() override {}

  absl::Status Open(const pb::FromWorker::Open& open, pb::ToWorker::Opened& opened) {
    std::vector<std::string> warnings;
    SettingLayers layers{{},
                         SettingsFromEnvironment(environ, warnings),
                         {open.settings().begin(), open.settings().end()}};
    layers.code["dir"] = open.dir();
    std::error_code ignored;
    ASSIGN_OR_RETURN(options_, ResolveOptions(layers, std::filesystem::current_path(ignored)));
    // RELIGHT_DIR would give a second training the first one's state.
    const auto first = trained_.find(options_.dir());
    if (first != trained_.end() && first->second != open.dir()) {
      return SecondRunError(first->second, open.dir());
    }
    named_dir_ = open.dir();
    *opened.mutable_options() = options_;
    if (options_.fresh() || (options_.has_resume_step() && options_.resume_step() == 0))
      return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool has_state, HasState(fs_, options_.dir(), options_.mirror()));
    opened.set_has_state(has_state);
    return absl::OkStatus();
  }

  absl::Status Plan(const pb::FromWorker::Resume& resume, pb::ToWorker::Plan& plan) {
    Say("no supervisor: this run keeps checkpoints, but will not restart or inject faults. Call "
        "relight::Supervise or relight.supervise first, or start it with `relight run`.");
    LockOptions lock_options;
    lock_options.command = program_invocation_name;
    ASSIGN_OR_RETURN(lock_, RunLock::Acquire(fs_, options_.dir(), lock_options));

    std::error_code ignored;
    record_ = DescribeCommand(options_, std::filesystem::current_path(ignored), resume.origin());
    ASSIGN_OR_RETURN(Admitted admitted, Admit(fs_, options_, record_));
    history_ = std::move(admitted.history);
    if (options_.fresh()) history_.set_run_id(NewRunId());
    has_begun_ = has_mirrored_ = false;
    trained_[options_.dir()] = named_dir_;
    progress_.stop_signal = 0;
    *plan.mutable_history() = history_;
    plan.set_starts_over(options_.fresh());
    if (admitted.earlier.has_origin()) *plan.mutable_origin() = admitted.earlier.origin();
    if (admitted.earlier.has_ended()) *plan.mutable_ended() = admitted.earlier.ended();
    if (options_.has_resume_step()) plan.set_resume_step(options_.resume_step());
    plan.set_device_slots(0);
    plan.set_host_slots(0);
    return absl::OkStatus();
  }

  static void SayRestored(const pb::FromWorker::Restored& restored) {
    for (const std::string& line : restored.passed_over()) Say("passed over ", line);
    if (restored.tier() == pb::NO_TIER) return;
    Say(restored.finished() ? "the run is already finished, at step " : "resumed at step ",
        restored.id().step());
  }

  absl::Status Begin() {
    if (has_begun_) return absl::OkStatus();
    if (options_.fresh()) {
      ASSIGN_OR_RETURN(const std::string aside,
                       SetAside(fs_, options_.dir(), options_.mirror(), history_.run_id()));
      if (!aside.empty()) Say("the old state is now in ", aside);
      ASSIGN_OR_RETURN(history_, LoadHistory(fs_, options_.dir(), options_.mirror()));
    }
    has_begun_ = true;
    record_.set_run_id(history_.run_id());
    WriteRunRecord(fs_, options_.dir(), record_).IgnoreError();  // The mirror may still have room.
    return absl::OkStatus();
  }

  void PruneAndMirror(const pb::StateId& written) {
    if (!CheckLock(/*anew=*/true).ok() || !Begin().ok()) return;
    const absl::Status pruned = Store(fs_, options_.dir()).Prune(options_, history_);
    if (!pruned.ok()) Say("could not remove old checkpoints: ", pruned.message());
    if (options_.mirror().empty()) return;
    const MirrorResult mirrored =
        MirrorPass(fs_, options_, history_, {!has_mirrored_, written, record_});
    has_mirrored_ |= mirrored.status.ok();
    for (const std::string& warning : mirrored.warnings) Say(warning);
    if (!mirrored.status.ok()) Say("could not update the mirror: ", mirrored.status.message());
  }

  void AwaitExit(const pb::StateId& state) {
    if (ended_.empty()) on_exit(AtExit, this);
    Ended& ended = ended_[options_.dir()] = {options_, history_, record_};
    ended.record.set_run_id(history_.run_id());
    *ended.record.mutable_ended() = state;
  }

  static void AtExit(int exit_code, void* link) {
    if (exit_code != 0 || link != Current()) return;  // A forked child has no link.
    // The handlers that are left still run.
    if (!Current()->ProgramEnded(/*well=*/true).ok()) std::exit(kExitCouldNotSave);
  }

  // False if the mirror lacks the final state.
  bool RecordEnd(const Ended& ended) {
    const pb::Options& options = ended.options;
    // The directory may have been removed or taken over since the run was closed.
    const auto history = ReadHistory(fs_, options.dir(), "");
    if (!history.ok() || history->run_id() != ended.history.run_id() ||
        CurrentLineage(*history) != CurrentLineage(ended.history))
      return true;
    const auto lock = RunLock::Acquire(fs_, options.dir());
    if (!lock.ok()) return true;
    WriteRunRecord(fs_, options.dir(), ended.record).IgnoreError();
    if (options.mirror().empty()) return true;
    const MirrorResult mirrored =
        MirrorPass(fs_, options, ended.history, {true, ended.record.ended(), ended.record});
    if (!mirrored.has_newest) {
      Say("the mirror lacks the final state: ", mirrored.status.message(),
          "\nthe same command on this machine brings it up to date");
    }
    return mirrored.has_newest;
  }

  SharedProgress progress_{};
  FileSystem& fs_ = RealFileSystem();
  pb::Options options_;
  pb::History history_;
  pb::RunRecord record_;
  bool has_begun_ = false;
  bool has_mirrored_ = false;
  std::unique_ptr<RunLock> lock_;
  std::map<std::string, Ended> ended_;  // By directory.
  std::string named_dir_;
  std::map<std::string, std::string> trained_;  // What the program called each directory.
};

}  // namespace

std::unique_ptr<Link> MakeStandaloneLink() { return std::make_unique<StandaloneLink>(); }

}  // namespace relight
