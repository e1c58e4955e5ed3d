#include "recovery/supervisor/run_context.h"

#include <cstdlib>
#include <random>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "proto/json.h"
#include "proto/options/injections.h"
#include "recovery/journal/journal.h"
#include "recovery/scripts/script_origin.h"
#include "recovery/supervisor/helper_call.h"
#include "recovery/supervisor/other_machines.h"

namespace relight {
namespace {

constexpr absl::Duration kListingLimit = absl::Minutes(10);
constexpr absl::Duration kCopyingLimit = absl::Hours(6);

absl::Status CannotOpen(const pb::Options& options, const absl::Status& why) {
  return Escalate(why, ErrorKind::kStorage, "cannot open the run in " + options.dir() + ": ");
}

}  // namespace

RunContext::RunContext(Surroundings& around, const Invocation& invocation, EventSink& events)
    : around_(around),
      invocation_(invocation),
      events_(events),
      most_machines_(MostMachines(invocation.command)) {}

std::string RunContext::home() const { return HomeOf(options_.dir(), machine_); }

absl::Status RunContext::Configure(const Settings& code) {
  SettingLayers layers = invocation_.settings;
  layers.code = code;
  layers.code.insert(code_.begin(), code_.end());
  ASSIGN_OR_RETURN(pb::Options options, ResolveOptions(layers, invocation_.working_dir));
  if (options.dir().empty()) options.set_dir(default_dir_);

  if (!code.empty() &&
      (options.checkpoints() != options_.checkpoints() ||
       options.resume_args() != options_.resume_args() ||
       options.lightning() != options_.lightning() || options.diagnose() != options_.diagnose())) {
    return MisuseError(
        "checkpoints, resume-args, lightning and diagnose shape how the program is started, so it "
        "cannot set them. Give them to `relight run`.");
  }
  if (options.dir() != options_.dir() && code_.count("dir") > 0) {
    return MisuseError(absl::StrCat("the program opened ", options_.dir(), " and then ",
                                    options.dir(), ". One command has one run directory."));
  }
  if (options.dir() != options_.dir() || options.mirror() != options_.mirror() ||
      options.fresh() != options_.fresh()) {
    if (settled_)
      return MisuseError("the program changed mirror or fresh after training had begun.");
    if (!options.dir().empty()) RETURN_IF_ERROR(Open(options));
  }
  code_ = std::move(layers.code);
  options_ = std::move(options);
  around_.stop.Configure(options_);
  events_.SetHook(options_.on_event());
  return absl::OkStatus();
}

absl::Status RunContext::OpenDefault() {
  if (is_open()) return absl::OkStatus();
  default_dir_ = invocation_.DefaultDir();
  absl::Status status = Configure({});
  if (!status.ok()) default_dir_.clear();
  return status;
}

absl::Status RunContext::Open(const pb::Options& options) {
  std::unique_ptr<RunLock> new_lock;
  if (options.dir() != options_.dir()) {
    ASSIGN_OR_RETURN(new_lock, Lock(options.dir()));
  }
  const std::string home = HomeOf(options.dir(), machine_);
  if (machine_ != 0) RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), home));
  EarlierCommands earlier = new_lock != nullptr ? EarlierCommands::Read(home) : earlier_;
  const bool changed = ArgumentsChanged(earlier);
  const bool repeats_fresh = options.fresh() && earlier.fresh && !changed;
  const bool fresh = options.fresh() && !repeats_fresh;
  if (repeats_fresh) {
    around_.console.Say(
        "the last command carried out ", OptionAdvice("fresh"),
        " and was interrupted, so this one continues it. To start over again, delete ",
        options.dir(), "/", kJournalName);
  }
  starts_over_ = fresh && machine_ == 0;
  // A script never says what it is. Until the mirror is known, loading the history could name a new
  // run beside the mirror's.
  const bool is_script = !options.checkpoints().empty();
  const pb::Origin origin = is_script ? ScriptOrigin(invocation_.command) : pb::Origin();
  RETURN_IF_ERROR(Prepare(options, /*load_history=*/!options.mirror().empty() && machine_ == 0,
                          is_script ? &origin : nullptr));
  if (new_lock == nullptr && !fresh) return absl::OkStatus();

  if (new_lock != nullptr) {
    lock_ = std::move(new_lock);
    RefreshLock();
  }
  earlier_ = fresh ? EarlierCommands() : std::move(earlier);
  if (earlier_.last && !wandb_run_id_given_out_) wandb_run_id_ = earlier_.last->wandb_run_id();
  arguments_changed_ = earlier_.last && changed;
  if (arguments_changed_) {
    const auto& before = earlier_.last->command();
    around_.console.Say("the arguments have changed since the last run in ", options.dir(), "; ",
                        OptionAdvice("fresh"),
                        " would start over\n  before: ", ShellWords({before.begin(), before.end()}),
                        "\n  now:    ", ShellWords(invocation_.command));
  }
  if (!starts_over_) {
    events_.Attach(options, home);
    return absl::OkStatus();
  }
  events_.Attach(options, "");
  const bool nothing_to_lose = !has_checkpoints_ && options.mirror().empty();
  return !is_script && nothing_to_lose ? StartOver(options) : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RunLock>> RunContext::Lock(const std::string& dir) {
  LockOptions options;
  options.command = ValidUtf8(NameOf(invocation_.command[0]));  // Others can read it.
  absl::StatusOr<std::unique_ptr<RunLock>> lock = RunLock::Acquire(RealFileSystem(), dir, options);
  absl::Status first = lock.status();

  // Starting at its own number, a machine of a large job seldom has to try a second.
  int own = 1;
  const char* node = std::getenv("SLURM_NODEID");
  if (node == nullptr || !absl::SimpleAtoi(node, &own) || own < 1) own = 1;
  const int others = most_machines_ - 1;
  for (int tried = 0; tried < others && ErrorKindOf(lock.status()) == ErrorKind::kInUse; ++tried) {
    options.machine = 1 + (int64_t{own} - 1 + tried) % others;
    lock = RunLock::Acquire(RealFileSystem(), dir, options);
  }
  if (!lock.ok()) return first;
  machine_ = options.machine;
  if (machine_ != 0) around_.console.Say("joining the run in ", dir, " as machine ", machine_);
  first_machines_lock_ = first;
  return lock;
}

absl::Status RunContext::Prepare(pb::Options options, bool load_history, const pb::Origin* origin) {
  if (machine_ == 0) options.set_fresh(starts_over_);
  pb::HelperRequest request;
  *request.mutable_prepare()->mutable_options() = options;
  request.mutable_prepare()->set_load_history(load_history);
  request.mutable_prepare()->set_read_only(machine_ != 0);
  if (origin != nullptr) {
    record_ = DescribeCommand(options, invocation_.working_dir, *origin);
    // That directory is named after the arguments, which may change.
    if (options.dir() == default_dir_) record_.set_name(options.checkpoints());
    *request.mutable_prepare()->mutable_command() = record_;
  }
  const bool copies = !options.checkpoints().empty() && !options.mirror().empty();
  const auto reply = CallHelper(around_, request, copies ? kCopyingLimit : kListingLimit);
  if (!reply.ok()) return CannotOpen(options, reply.status());

  const pb::HelperReply::Prepared& prepared = reply->prepared();
  had_state_ = prepared.has_state();
  has_checkpoints_ = prepared.has_checkpoints();
  earlier_record_ = prepared.earlier();
  if (!starts_over_) {
    history_ = prepared.history();
  } else if (origin == nullptr || history_.run_id().empty()) {
    history_.Clear();
    history_.set_run_id(NewRunId());
  }
  return absl::OkStatus();
}

absl::Status RunContext::StartOver(const pb::Options& options) {
  pb::HelperRequest request;
  *request.mutable_start_over()->mutable_options() = options;
  request.mutable_start_over()->set_run_id(history_.run_id());
  // A stop must not cut it short: the new run's first state is about to be saved.
  std::optional<pb::HelperReply> reply;
  HelperCall helper(around_);
  helper.Start(request, {}, kListingLimit, [&](const pb::HelperReply& given) { reply = given; });
  if (!around_.Await([&] { return reply.has_value(); })) return absl::CancelledError("interrupted");
  if (!reply->error().empty()) {
    return CannotOpen(options,
                      MakeError(static_cast<ErrorKind>(reply->error_kind()), reply->error()));
  }
  if (!reply->prepared().set_aside().empty()) {
    around_.console.Say("starting over; the old state is now in ", reply->prepared().set_aside());
  }
  history_ = reply->prepared().history();
  starts_over_ = false;
  events_.Attach(options, options.dir());
  return absl::OkStatus();
}

void RunContext::AttachJournal() {
  if (!starts_over_ || !is_open()) return;
  pb::Options options = options_;
  options.set_fresh(false);
  events_.Attach(options, home());
}

absl::Status RunContext::Settle(const pb::Origin& origin, int rank) {
  if (!settled_ || history_.run_id().empty()) {
    RETURN_IF_ERROR(Prepare(options_, /*load_history=*/true, &origin));
    if (starts_over_ && !has_checkpoints_) RETURN_IF_ERROR(StartOver(options_));
    record_rank_ = rank;
  } else if (rank < record_rank_) {
    *record_.mutable_origin() = origin;
    record_rank_ = rank;
  }
  settled_ = true;
  return absl::OkStatus();
}

absl::Status RunContext::ReloadHistory() {
  return machine_ == 0 ? absl::OkStatus() : Prepare(options_, /*load_history=*/true, nullptr);
}

absl::Status RunContext::Begin() {
  if (has_begun_ || machine_ != 0) return absl::OkStatus();
  if (starts_over_) RETURN_IF_ERROR(StartOver(options_));
  has_begun_ = true;
  WriteRecord().IgnoreError();  // On a full disk, the state may still reach the mirror.
  return absl::OkStatus();
}

void RunContext::NoteEnded(const pb::StateId& state) {
  if (starts_over_ || machine_ != 0 || !record_.has_origin()) return;
  *record_.mutable_ended() = state;
  if (const absl::Status written = WriteRecord(); !written.ok()) {
    around_.console.Say("cannot record that the run has ended: ", written.message());
  }
}

std::vector<pb::RunRecord> RunContext::EarlierRecords() const {
  std::vector<pb::RunRecord> records = {earlier_record_};
  if (options_.dir() != default_dir_) return records;
  const std::string parent = ParentOf(default_dir_);
  for (const std::string& name :
       RealFileSystem().List(parent).value_or(std::vector<std::string>())) {
    const auto record = ReadRunRecord(RealFileSystem(), JoinPath(parent, name));
    if (record.ok() && *record) records.push_back(**record);
  }
  return records;
}

absl::Status RunContext::WriteRecord() {
  record_.set_run_id(history_.run_id());
  return WriteRunRecord(RealFileSystem(), options_.dir(), record_);
}

void RunContext::DescribeEarlier(pb::ToWorker::Plan& plan) const {
  plan.set_starts_over(starts_over_);
  if (has_begun_) return;
  plan.set_told_of_other_arguments(arguments_changed_);
  if (earlier_record_.has_origin()) {
    *plan.mutable_origin() = earlier_record_.origin();
    if (earlier_record_.has_ended()) *plan.mutable_ended() = earlier_record_.ended();
  } else if (earlier_.ended_well && earlier_.saved) {
    *plan.mutable_ended() = *earlier_.saved;
  }
}

bool RunContext::ArgumentsChanged(const EarlierCommands& earlier) const {
  if (!earlier.last || earlier.last->command().empty()) return false;
  // A launcher's arguments differ between machines, and between allocations.
  if (MostMachines(invocation_.command) > 1) return false;
  // The first word is left out: one program goes by many paths.
  const auto& before = earlier.last->command();
  const std::vector<std::string>& now = invocation_.command;
  const auto same = [](const std::string& a, const std::string& b) { return a == ValidUtf8(b); };
  return !std::equal(before.begin() + 1, before.end(), now.begin() + 1, now.end(), same);
}

bool RunContext::RepeatsResumeStep() const {
  return options_.has_resume_step() && !options_.diagnose() &&
         options_.resume_step() == earlier_.resume_step;
}

const std::string& RunContext::WandbRunId() {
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

void RunContext::RefreshLock() {
  if (!lock_->needs_refresh()) return;
  next_refresh_ = around_.loop.After(RunLock::kRefreshInterval, [this] {
    const absl::Status status = lock_->Refresh();
    if (ErrorKindOf(status) == ErrorKind::kInUse) {
      ownership_ = status;
    } else {
      RefreshLock();
    }
  });
}

absl::Status RunContext::Fork(const pb::Fork& fork) {
  RETURN_IF_ERROR(Begin());
  ASSIGN_OR_RETURN(history_, AppendFork(RealFileSystem(), options_.dir(), history_, fork));
  return absl::OkStatus();
}

std::vector<pb::Injection> RunContext::PendingInjections(int rank, int ranks) const {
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

absl::Status RunContext::RecordInjection(const pb::Injection& injection) {
  earlier_.fired_injections.insert(KeyOf(injection));
  pb::Event event;
  event.mutable_injected()->set_kind(injection.kind());
  event.mutable_injected()->set_step(injection.step());
  if (injection.has_rank()) event.mutable_injected()->set_rank(injection.rank());
  return events_.RecordDurably(std::move(event));
}

}  // namespace relight
