#include "recovery/supervisor/run_directory.h"

#include <cstdlib>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/exit_code.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "proto/json.h"
#include "recovery/journal/journal.h"
#include "recovery/options/injections.h"
#include "recovery/supervisor/errand.h"
#include "recovery/supervisor/machines.h"

namespace relight {
namespace {

constexpr absl::Duration kListingLimit = absl::Minutes(10);
constexpr absl::Duration kCopyingLimit = absl::Hours(6);

absl::Status Misuse(std::string_view message) { return ExitError(kExitUsage, message); }

}  // namespace

RunDirectory::RunDirectory(Surroundings& around, const Invocation& invocation, Recorder& recorder)
    : around_(around),
      invocation_(invocation),
      recorder_(recorder),
      most_machines_(MostMachines(invocation.command)) {}

std::string RunDirectory::home() const { return HomeOf(options_.dir(), machine_); }

absl::Status RunDirectory::Configure(const Settings& code) {
  SettingLayers layers = invocation_.settings;
  layers.code = code;
  layers.code.insert(code_.begin(), code_.end());
  ASSIGN_OR_RETURN(pb::Options options, ResolveOptions(layers, invocation_.working_dir));
  if (options.dir().empty()) options.set_dir(default_dir_);

  if (!code.empty() &&
      (options.checkpoints() != options_.checkpoints() ||
       options.resume_args() != options_.resume_args() ||
       options.lightning() != options_.lightning() || options.diagnose() != options_.diagnose())) {
    return Misuse(
        "checkpoints, resume-args, lightning and diagnose shape how the program is started, so it "
        "cannot set them. Give them to `relight run`.");
  }
  if (options.dir() != options_.dir() && code_.count("dir") > 0) {
    return Misuse(absl::StrCat("the program opened ", options_.dir(), " and then ", options.dir(),
                               ". One command has one run directory."));
  }
  if (options.dir() != options_.dir() || options.mirror() != options_.mirror() ||
      options.fresh() != options_.fresh()) {
    if (settled_) return Misuse("the program changed mirror or fresh after training had begun.");
    if (!options.dir().empty()) RETURN_IF_ERROR(Open(options));
  }
  code_ = std::move(layers.code);
  options_ = std::move(options);
  around_.stop.Configure(options_);
  recorder_.SetHook(options_.on_event());
  return absl::OkStatus();
}

absl::Status RunDirectory::OpenDefault() {
  if (is_open()) return absl::OkStatus();
  default_dir_ = invocation_.DefaultDir();
  absl::Status status = Configure({});
  if (!status.ok()) default_dir_.clear();
  return status;
}

absl::Status RunDirectory::Open(const pb::Options& options) {
  std::unique_ptr<RunLock> new_lock;
  if (options.dir() != options_.dir()) {
    ASSIGN_OR_RETURN(new_lock, Lock(options.dir()));
  }
  const std::string home = HomeOf(options.dir(), machine_);
  if (machine_ != 0) RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), home));
  EarlierCommands earlier = new_lock != nullptr ? EarlierCommands::Read(home) : earlier_;
  const bool changed = ArgumentsChanged(earlier);
  pb::Options asked = options;
  if (options.fresh() && earlier.fresh && !changed) {
    asked.set_fresh(false);
    around_.console.Say(
        "the last command carried out --fresh and was interrupted, so this one "
        "continues it. To start over again, delete ",
        options.dir(), "/", kJournalName);
  }
  // Until the mirror is known, loading the history could name a new run beside the mirror's.
  RETURN_IF_ERROR(Prepare(asked, /*load_history=*/!options.mirror().empty() && machine_ == 0));
  if (new_lock == nullptr && !asked.fresh()) return absl::OkStatus();

  if (new_lock != nullptr) {
    lock_ = std::move(new_lock);
    RefreshLock();
  }
  earlier_ = asked.fresh() ? EarlierCommands() : std::move(earlier);
  if (earlier_.last && !wandb_run_id_given_out_) wandb_run_id_ = earlier_.last->wandb_run_id();
  if (earlier_.last && changed) {
    const auto& before = earlier_.last->command();
    around_.console.Say(
        "the arguments have changed since the last run in ", options.dir(),
        "; --fresh would start over\n  before: ", ShellWords({before.begin(), before.end()}),
        "\n  now:    ", ShellWords(invocation_.command));
  }
  recorder_.Attach(options, home);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RunLock>> RunDirectory::Lock(const std::string& dir) {
  LockOptions options;
  options.command = ValidUtf8(ShellWords(invocation_.command));
  absl::StatusOr<std::unique_ptr<RunLock>> lock = RunLock::Acquire(RealFileSystem(), dir, options);
  absl::Status first = lock.status();

  // Starting at its own number, a machine of a large job seldom has to try a second.
  int own = 1;
  const char* node = std::getenv("SLURM_NODEID");
  if (node == nullptr || !absl::SimpleAtoi(node, &own) || own < 1) own = 1;
  const int others = most_machines_ - 1;
  for (int tried = 0; tried < others && ExitCodeOf(lock.status(), 0) == kExitUsage; ++tried) {
    options.machine = 1 + (int64_t{own} - 1 + tried) % others;
    lock = RunLock::Acquire(RealFileSystem(), dir, options);
  }
  if (!lock.ok()) return first;
  machine_ = options.machine;
  if (machine_ != 0) around_.console.Say("joining the run in ", dir, " as machine ", machine_);
  first_machines_lock_ = first;
  return lock;
}

absl::Status RunDirectory::Prepare(const pb::Options& options, bool load_history) {
  pb::ErrandRequest request;
  *request.mutable_prepare()->mutable_options() = options;
  request.mutable_prepare()->set_load_history(load_history);
  request.mutable_prepare()->set_read_only(machine_ != 0);
  const bool copies = !options.checkpoints().empty() && !options.mirror().empty();
  const auto reply = RunErrand(around_, request, copies ? kCopyingLimit : kListingLimit);
  if (!reply.ok()) {
    if (ExitCodeOf(reply.status(), 0) != 0) return reply.status();
    return ExitError(kExitCouldNotSave, absl::StrCat("cannot open the run in ", options.dir(), ": ",
                                                     reply.status().message()));
  }
  const pb::ErrandReply::Prepared& prepared = reply->prepared();
  if (!prepared.set_aside().empty()) {
    around_.console.Say("starting over; the old state is now in ", prepared.set_aside());
  }
  had_state_ = prepared.has_state();
  history_ = prepared.history();
  return absl::OkStatus();
}

absl::Status RunDirectory::Settle() {
  if (history_.run_id().empty()) RETURN_IF_ERROR(ReloadHistory());
  settled_ = true;
  return absl::OkStatus();
}

absl::Status RunDirectory::ReloadHistory() {
  pb::Options options = options_;
  options.set_fresh(false);  // That is done.
  return Prepare(options, /*load_history=*/true);
}

bool RunDirectory::ArgumentsChanged(const EarlierCommands& earlier) const {
  if (!earlier.last || earlier.last->command().empty()) return false;
  // A launcher's arguments differ between machines, and between allocations.
  if (MostMachines(invocation_.command) > 1) return false;
  // The first word is left out: one program goes by many paths.
  const auto& before = earlier.last->command();
  const std::vector<std::string>& now = invocation_.command;
  const auto same = [](const std::string& a, const std::string& b) { return a == ValidUtf8(b); };
  return !std::equal(before.begin() + 1, before.end(), now.begin() + 1, now.end(), same);
}

bool RunDirectory::RepeatsResumeStep() const {
  return options_.has_resume_step() && !options_.diagnose() &&
         options_.resume_step() == earlier_.resume_step;
}

const std::string& RunDirectory::WandbRunId() {
  if (std::exchange(wandb_run_id_given_out_, true)) return wandb_run_id_;
  if (const char* users = std::getenv("WANDB_RUN_ID"); users != nullptr && *users != '\0') {
    wandb_run_id_ = users;
  }
  if (wandb_run_id_.empty()) wandb_run_id_ = history_.run_id();  // The mirror knows this one.
  if (wandb_run_id_.empty()) {
    std::random_device random;
    wandb_run_id_ = absl::StrFormat("%08x%08x", random(), random());
  }
  return wandb_run_id_;
}

void RunDirectory::RefreshLock() {
  if (!lock_->needs_refresh()) return;
  next_refresh_ = around_.loop.After(RunLock::kRefreshInterval, [this] {
    const absl::Status status = lock_->Refresh();
    if (ExitCodeOf(status, 0) == kExitUsage) {
      ownership_ = status;
    } else {
      RefreshLock();
    }
  });
}

absl::Status RunDirectory::Fork(const pb::Fork& fork) {
  ASSIGN_OR_RETURN(history_, AppendFork(RealFileSystem(), options_.dir(), history_, fork));
  return absl::OkStatus();
}

std::vector<pb::Injection> RunDirectory::PendingInjections(int rank, int ranks) const {
  auto fired = earlier_.fired_injections;
  std::vector<pb::Injection> pending;
  for (pb::Injection& injection :
       ParseInjections(options_.inject()).value_or(std::vector<pb::Injection>())) {
    if ((injection.has_rank() ? injection.rank() : ranks - 1) != rank) continue;
    if (injection.every_time() || fired.extract(KeyOf(injection)).empty()) {
      pending.push_back(std::move(injection));
    }
  }
  return pending;
}

absl::Status RunDirectory::RecordInjection(const pb::Injection& injection) {
  earlier_.fired_injections.insert(KeyOf(injection));
  pb::Event event;
  event.mutable_injected()->set_kind(injection.kind());
  event.mutable_injected()->set_step(injection.step());
  if (injection.has_rank()) event.mutable_injected()->set_rank(injection.rank());
  return recorder_.RecordDurably(std::move(event));
}

}  // namespace relight
