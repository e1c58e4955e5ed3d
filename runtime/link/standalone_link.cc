#include "runtime/link/standalone_link.h"

#include <unistd.h>

#include <filesystem>
#include <string>
#include <utility>

#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/mirror.h"
#include "checkpoint/store/run_lock.h"
#include "checkpoint/store/store.h"
#include "recovery/options/options.h"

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
      RETURN_IF_ERROR(Plan(*reply.mutable_plan()));
    } else if (request.has_start_lineage()) {
      pb::Fork fork;
      fork.set_step(request.start_lineage().step());
      fork.set_reason(request.start_lineage().reason());
      ASSIGN_OR_RETURN(history_, AppendFork(fs_, options_.dir(), history_, fork));
      *reply.mutable_forked()->mutable_history() = history_;
    }
    return reply;
  }

  void Note(const pb::FromWorker& note, const std::vector<int>& /*descriptors*/) override {
    if (note.has_save()) PruneAndMirror(note.save().written());
    if (note.has_restored()) SayRestored(note.restored());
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
  void RunClosed() override { lock_.reset(); }

  bool supervised() const override { return false; }
  bool standby() const override { return false; }
  uint32_t launch() const override { return 1; }
  Board& board() override { return board_; }

 private:
  void Forsake() override {}

  absl::Status Open(const pb::FromWorker::Open& open, pb::ToWorker::Opened& opened) {
    std::vector<std::string> warnings;
    SettingLayers layers{{},
                         SettingsFromEnvironment(environ, warnings),
                         {open.settings().begin(), open.settings().end()}};
    layers.code["dir"] = open.dir();
    std::error_code ignored;
    ASSIGN_OR_RETURN(options_, ResolveOptions(layers, std::filesystem::current_path(ignored)));
    ASSIGN_OR_RETURN(const bool has_state, HasState(fs_, options_.dir(), options_.mirror()));
    *opened.mutable_options() = options_;
    opened.set_has_state(has_state && !options_.fresh());
    return absl::OkStatus();
  }

  absl::Status Plan(pb::ToWorker::Plan& plan) {
    Say("no supervisor: this run keeps checkpoints, but will not restart or inject faults. Call "
        "relight::Supervise or relight.supervise first, or start it with `relight run`.");
    LockOptions lock_options;
    lock_options.command = program_invocation_name;
    ASSIGN_OR_RETURN(lock_, RunLock::Acquire(fs_, options_.dir(), lock_options));
    if (options_.fresh()) {
      ASSIGN_OR_RETURN(const std::string aside, SetAside(fs_, options_.dir(), options_.mirror()));
      if (!aside.empty()) Say("the old state is now in ", aside);
    }
    ASSIGN_OR_RETURN(history_, LoadHistory(fs_, options_.dir(), options_.mirror()));
    *plan.mutable_history() = history_;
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

  void PruneAndMirror(const pb::StateId& written) {
    if (lock_ != nullptr && lock_->needs_refresh()) lock_->Refresh().IgnoreError();
    const absl::Status pruned = Store(fs_, options_.dir()).Prune(options_, history_, written);
    if (!pruned.ok()) Say("could not remove old checkpoints: ", pruned.message());
    if (options_.mirror().empty()) return;
    const MirrorResult mirrored = MirrorPass(fs_, options_, history_);
    if (!mirrored.status.ok()) Say("could not update the mirror: ", mirrored.status.message());
  }

  Board board_{};
  FileSystem& fs_ = RealFileSystem();
  pb::Options options_;
  pb::History history_;
  std::unique_ptr<RunLock> lock_;
};

}  // namespace

std::unique_ptr<Link> MakeStandaloneLink() { return std::make_unique<StandaloneLink>(); }

}  // namespace relight
