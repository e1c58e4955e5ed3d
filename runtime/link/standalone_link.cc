#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/directory/run_directory.h"
#include "checkpoint/directory/run_order.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/store/history.h"
#include "proto/corruption.h"
#include "proto/options/options.h"
#include "runtime/link/background_mirror.h"
#include "runtime/link/in_place.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

constexpr absl::Duration kMirrorLimit = absl::Hours(3);  // As a supervisor's for one pass.

std::string WorkingDir() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

// Answers what a supervisor would, on the caller's thread, for the run that last asked for a plan.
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
      if (request.begin().has_fork()) RETURN_IF_ERROR(directory_->Fork(request.begin().fork()));
      *reply.mutable_forked()->mutable_history() = directory_->history();
    }
    return reply;
  }

  void Note(const pb::FromWorker& note, const std::vector<int>& /*descriptors*/) override {
    if (note.has_wrote()) PruneAndMirror(note.wrote().id());
    if (note.has_restored()) SayRestored(note.restored());
    if (training_ && (note.has_finished() || note.restored().finished()))
      order_.NoteOver(launch_, *training_);
    if (note.finished().has_id()) AwaitExit(note.finished().id());
    if (note.restored().finished() && !options_.has_resume_step()) AwaitExit(note.restored().id());
    if (note.has_undone()) Say(note.undone().error(), "\n", kUndone);
    if (note.has_fault()) {
      const pb::Fault& fault = note.fault();
      Say(absl::AsciiStrToLower(pb::FailureKind_Name(fault.kind())), ": ", fault.error(),
          fault.scope().empty() ? "" : ", in ", fault.scope(),
          fault.noticed_by().empty() ? "" : ", noticed by ", fault.noticed_by(),
          "\nrun the command again to resume from the last checkpoint");
    }
  }

  std::optional<pb::ToWorker> TakeSaveAnswer(bool /*wait*/) override {
    pb::ToWorker answer;
    answer.mutable_disk_idle()->set_ok(true);
    return answer;
  }
  bool PredecessorGone(bool /*wait*/) override { return true; }
  absl::Status CheckLock(bool anew) override {
    return directory_ ? directory_->CheckLock(anew) : absl::OkStatus();
  }
  void RunClosed() override {
    FinishMirror();
    if (directory_) directory_->Unlock();
    has_open_run_ = false;
  }
  absl::Status ProgramEnded(bool well) override {
    FinishMirror();
    bool mirrored = true;
    for (auto& [dir, ended] : std::exchange(ended_, {})) {
      if (!well) continue;
      if (dir == directory_->options().dir()) directory_->Unlock();
      mirrored &= RecordEnd(ended);
    }
    order_ = RunOrder(WorkingDir());
    launch_ = {};
    training_.reset();
    return mirrored ? absl::OkStatus() : StorageError("the mirror lacks the final state");
  }

  bool supervised() const override { return false; }
  bool standby() const override { return false; }
  uint32_t launch() const override { return 1; }
  SharedProgress& progress() override { return progress_; }

 private:
  // A run whose loop is over. Only the process's exit code tells whether it has ended well.
  struct Ended {
    RunDirectory directory;
    pb::StateId state;
    bool followed = false;
  };

  void CloseAfterFork() override {}

  absl::Status Open(const pb::FromWorker::Open& open, pb::ToWorker::Opened& opened) {
    std::vector<std::string> warnings;
    SettingLayers layers{{},
                         SettingsFromEnvironment(environ, warnings),
                         {open.settings().begin(), open.settings().end()}};
    const int run = order_.Find(launch_, open, /*process=*/0, absl::Now());
    layers.code["dir"] = order_.NameOf(run, open);
    ASSIGN_OR_RETURN(const pb::Options asked, ResolveOptions(layers, WorkingDir()));
    const pb::PlaceRequest request = order_.RequestFor(run, open, asked);
    std::optional<pb::Place> place = order_.PlaceOf(run, asked);
    if (!place) place = FindPlace(fs_, request, absl::Now());
    pb::Options& options = *opened.mutable_options() = Placed(asked, *place);
    if (layers.environment.count("resume-step") > 0 && !order_.TakesResumeStep(run, *place)) {
      options.clear_resume_step();
    }
    if (!open.preview()) {
      if (run == order_.size() && place->in_dir() > 1) Say("this run is kept in ", options.dir());
      order_.NoteOpened(launch_, run, open, /*process=*/0, asked, *place);
      has_open_run_ = true;
      opened_ = run;
      options_ = options;
      called_ = request.called();
    }
    if (options.fresh() || (options.has_resume_step() && options.resume_step() == 0))
      return absl::OkStatus();
    ASSIGN_OR_RETURN(const bool has_state, HasState(fs_, options.dir(), options.mirror()));
    opened.set_has_state(has_state);
    return absl::OkStatus();
  }

  absl::Status Plan(const pb::FromWorker::Resume& resume, pb::ToWorker::Plan& plan) {
    if (!training_ && !RunsInPlace()) {
      Say("no supervisor: this run keeps checkpoints, but will not restart or inject faults. Call "
          "relight::Supervise or relight.supervise first, or start it with `relight run`.");
    } else if (training_ && *training_ != opened_) {
      NoteFollowed();
    }
    FinishMirror();
    auto directory = std::make_unique<RunDirectory>(fs_, options_);
    RETURN_IF_ERROR(directory->Lock({program_invocation_name}));
    pb::RunRecord command = DescribeCommand(options_, WorkingDir(), resume.origin());
    command.set_called(called_);
    ASSIGN_OR_RETURN(const RunDirectory::Admission admission, directory->Admit(command));
    for (const std::string& warning : admission.warnings) Say(warning);
    directory_ = std::move(directory);
    has_mirrored_ = false;
    training_ = opened_;
    progress_.stop_signal = 0;
    grace_ends_.reset();
    *plan.mutable_history() = directory_->history();
    plan.set_starts_over(options_.fresh());
    if (admission.earlier.has_origin()) *plan.mutable_origin() = admission.earlier.origin();
    if (admission.earlier.has_ended()) *plan.mutable_ended() = admission.earlier.ended();
    if (options_.has_resume_step()) plan.set_resume_step(options_.resume_step());
    plan.set_device_slots(0);
    plan.set_host_slots(0);
    return absl::OkStatus();
  }

  void NoteFollowed() {
    if (const auto ended = ended_.find(directory_->options().dir()); ended != ended_.end()) {
      ended->second.followed = true;
    }
    FinishMirror();
    if (!directory_->Relock()) return;
    if (directory_->NoteFollowed().ok() && has_mirrored_) {
      mirror_.Request(*directory_, std::nullopt);
      FinishMirror();
    }
    directory_->Unlock();
  }

  static void SayRestored(const pb::FromWorker::Restored& restored) {
    for (const std::string& line : restored.passed_over()) Say("passed over ", line);
    if (restored.tier() == pb::NO_TIER) return;
    Say(restored.finished() ? "the run is already finished, at step " : "resumed at step ",
        restored.id().step());
  }

  absl::Status Begin() {
    const bool starts_over = directory_->options().fresh();
    ASSIGN_OR_RETURN(const std::string aside, directory_->StartOver());
    if (!aside.empty()) Say("the old state is now in ", aside);
    directory_->Begin();
    if (starts_over) RequestMirror(std::nullopt);
    return absl::OkStatus();
  }

  void PruneAndMirror(const pb::StateId& written) {
    if (!CheckLock(/*anew=*/true).ok() || !Begin().ok()) return;
    const absl::Status pruned = directory_->Prune();
    if (!pruned.ok()) Say("could not remove old checkpoints: ", pruned.message());
    RequestMirror(written);
  }

  void RequestMirror(const std::optional<pb::StateId>& saved) {
    if (directory_->options().mirror().empty()) return;
    has_mirrored_ = true;
    WatchExit();
    mirror_.Request(*directory_, saved, /*last=*/progress_.stop_signal != 0);
  }

  // Whoever pressed Ctrl-C can press it again.
  absl::Duration TimeForMirror() {
    const int signal = progress_.stop_signal;
    if (signal == 0 || signal == SIGINT) return kMirrorLimit;
    if (!grace_ends_) grace_ends_ = absl::Now() + absl::Seconds(options_.grace());
    return std::max(*grace_ends_ - absl::Now(), absl::ZeroDuration());
  }

  void FinishMirror() {
    const MirrorResult result = mirror_.Finish(TimeForMirror());
    const bool was_last = progress_.stop_signal != 0 || absl::IsDeadlineExceeded(result.status);
    if (was_last && !result.status.ok() && !result.has_newest)
      Say("the mirror is left behind: ", result.status.message());
  }

  void WatchExit() {
    if (!std::exchange(watches_exit_, true)) on_exit(AtExit, this);
  }

  void AwaitExit(const pb::StateId& state) {
    WatchExit();
    const pb::Options& options = directory_->options();
    ended_.erase(options.dir());
    ended_.emplace(options.dir(),
                   Ended{{fs_, options, directory_->history(), directory_->command()}, state});
  }

  static void AtExit(int exit_code, void* link) {
    if (link != Current()) return;  // A forked child has no link.
    auto& self = *static_cast<StandaloneLink*>(link);
    // The handlers that are left still run.
    if (!self.ProgramEnded(/*well=*/exit_code == 0).ok()) std::exit(kExitCouldNotSave);
    if (self.has_open_run_) return;
    // Or valgrind takes Protobuf's tagged pointers for leaks.
    self.directory_.reset();
    self.options_ = pb::Options();
  }

  // False if the mirror lacks the final state.
  bool RecordEnd(Ended& ended) {
    RunDirectory& directory = ended.directory;
    if (!directory.Relock()) return true;
    if (ended.followed) directory.NoteFollowed().IgnoreError();
    directory.End(ended.state).IgnoreError();  // The mirror may still have room.
    if (directory.options().mirror().empty()) return true;
    mirror_.Request(directory, ended.state, /*last=*/true);
    const MirrorResult mirrored = mirror_.Finish(TimeForMirror());
    if (!mirrored.has_newest) {
      Say("the mirror lacks the final state: ", mirrored.status.message(),
          "\nthe same command on this machine brings it up to date");
    }
    return mirrored.has_newest;
  }

  SharedProgress progress_{};
  FileSystem& fs_ = RealFileSystem();
  RunOrder order_{WorkingDir()};
  RunOrder::Launch launch_;
  bool has_open_run_ = false;
  // Of the latest Open that was no preview.
  int opened_ = 0;
  pb::Options options_;
  std::string called_;
  std::optional<int> training_;  // The run in `directory_`, if it is this program's.
  std::unique_ptr<RunDirectory> directory_;
  BackgroundMirror mirror_{fs_};
  bool has_mirrored_ = false;
  std::optional<absl::Time> grace_ends_;
  bool watches_exit_ = false;
  std::map<std::string, Ended> ended_;  // By directory.
};

}  // namespace

std::unique_ptr<Link> MakeStandaloneLink() { return std::make_unique<StandaloneLink>(); }

}  // namespace relight
