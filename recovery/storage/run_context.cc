#include "recovery/storage/run_context.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/directory/run_record.h"
#include "checkpoint/directory/unedited_runs.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/store/history.h"
#include "proto/json.h"
#include "proto/options/injections.h"
#include "recovery/launch/launchers.h"
#include "recovery/launch/run_seed.h"
#include "recovery/scripts/script_origin.h"

namespace relight {
namespace {

constexpr absl::Duration kListingLimit = absl::Minutes(10);
constexpr absl::Duration kCopyingLimit = absl::Hours(6);

Done NamingTheRun(const pb::Options& options, Done done) {
  return [dir = options.dir(), done = std::move(done)](const absl::Status& status) {
    done(Escalate(status, ErrorKind::kStorage, "cannot open the run in " + dir + ": "));
  };
}

pb::Origin ArgumentsOf(std::vector<std::string> command) {
  command.erase(command.begin());                            // One program goes by many paths.
  for (std::string& word : command) word = ValidUtf8(word);  // As in the journal.
  return MakeOrigin(0, command);
}

}  // namespace

// What the file thread finds in a directory.
struct RunContext::Found {
  absl::Status Lock(const std::string& dir, const std::string& program, int most_machines) {
    LockOptions options;
    options.command = ValidUtf8(NameOf(program));  // Others can read it.
    auto taken = RunLock::Acquire(RealFileSystem(), dir, options);
    first_machines_lock = taken.status();

    // Starting at its own number, a machine of a large job seldom has to try a second.
    int own = 1;
    const char* node = std::getenv("SLURM_NODEID");
    if (node == nullptr || !absl::SimpleAtoi(node, &own) || own < 1) own = 1;
    const int others = most_machines - 1;
    for (int tried = 0; tried < others && ErrorKindOf(taken.status()) == ErrorKind::kInUse;
         ++tried) {
      options.machine = 1 + (int64_t{own} - 1 + tried) % others;
      taken = RunLock::Acquire(RealFileSystem(), dir, options);
    }
    if (!taken.ok()) return first_machines_lock;
    lock = *std::move(taken);
    machine = options.machine;
    if (machine != 0) RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), HomeOf(dir, machine)));
    earlier = EarlierCommands::Read(HomeOf(dir, machine));
    if (lock->was_left_locked()) earlier.vanished = false;
    return absl::OkStatus();
  }

  std::shared_ptr<RunLock> lock;  // Null if it is held already. The next three are then unset.
  int machine = 0;
  absl::Status first_machines_lock;
  EarlierCommands earlier;
  std::optional<pb::Origin> script;  // A script never says what it is.
};

RunContext::RunContext(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
                       const Invocation& invocation, EventSink& events)
    : loop_(loop),
      console_(console),
      files_(files),
      stop_(stop),
      invocation_(invocation),
      events_(events),
      helper_(loop, console),
      most_machines_(MostMachines(invocation.command)) {}

absl::StatusOr<pb::Options> RunContext::Resolve(const Settings& code) const {
  SettingLayers layers = invocation_.settings;
  layers.code = code;
  layers.code.insert(code_.begin(), code_.end());
  ASSIGN_OR_RETURN(pb::Options options, ResolveOptions(layers, invocation_.working_dir));
  if (options.dir().empty()) options.set_dir(default_dir_);
  return options;
}

void RunContext::SetPlace(std::string called, pb::Place place) {
  called_ = std::move(called);
  place_ = std::move(place);
}

void RunContext::Configure(const Settings& code, const Done& done) {
  absl::StatusOr<pb::Options> options = Resolve(code);
  if (!options.ok()) return done(options.status());
  options = Placed(*options, place_);
  if (const absl::Status allowed = CheckChange(code, *options); !allowed.ok()) return done(allowed);

  const Done adopt = [this, code, options = *options, done](const absl::Status& opened) {
    if (!opened.ok()) return done(opened);
    for (const auto& [name, value] : code) code_[name] = value;
    options_ = options;
    stop_.Configure(options_);
    events_.SetHook(options_.on_event());
    done(opened);
  };
  const bool is_another = options->dir() != options_.dir() ||
                          options->mirror() != options_.mirror() ||
                          options->fresh() != options_.fresh();
  if (is_another && admitted_) {
    return done(MisuseError("the program changed mirror or fresh after training had begun."));
  }
  const auto digest = code.find(kUneditedSetting);
  const bool turns_unedited = !admitted_ && !is_unedited() && digest != code.end();
  if (turns_unedited) unedited_ = digest->second;
  const bool gains_step = !admitted_ && options->has_resume_step() && !options_.has_resume_step();
  const bool opens = (is_another || turns_unedited || gains_step) && !options->dir().empty();
  opens ? Open(*options, adopt) : adopt(absl::OkStatus());
}

absl::Status RunContext::CheckChange(const Settings& code, const pb::Options& options) const {
  if (!code.empty() && (options.checkpoints() != options_.checkpoints() ||
                        options.resume_args() != options_.resume_args() ||
                        options.lightning() != options_.lightning() ||
                        options.no_callback() != options_.no_callback() ||
                        options.diagnose() != options_.diagnose())) {
    return MisuseError(
        "checkpoints, resume-args, lightning, no-callback and diagnose shape how the program is "
        "started, so it cannot set them. Give them to `relight run`.");
  }
  return absl::OkStatus();
}

void RunContext::OpenDefault(const Done& done) {
  if (is_open()) return done(absl::OkStatus());
  default_dir_ = invocation_.DefaultDir();
  Configure({}, [this, done](const absl::Status& status) {
    if (!status.ok()) default_dir_.clear();
    done(status);
  });
}

void RunContext::Open(const pb::Options& options, const Done& done) {
  const auto found = std::make_shared<Found>();
  const auto look = [found, options, is_new = options.dir() != options_.dir(),
                     command = invocation_.command, most_machines = most_machines_] {
    if (!options.checkpoints().empty()) found->script = ScriptOrigin(command);
    return is_new ? found->Lock(options.dir(), command[0], most_machines) : absl::OkStatus();
  };
  InOrder({[this, look](const Done& next) { files_.Call(look, next); },
           [this, options, found](const Done& next) { RecallFromMirror(options, *found, next); },
           [this, options, found](const Done& next) { Enter(options, *found, next); }},
          [this, found, done](const absl::Status& status) {
            // Letting go of a lock that is not kept touches the disk.
            files_.Post([found] { found->lock = nullptr; });
            done(status);
          });
}

void RunContext::RecallFromMirror(const pb::Options& options, Found& found, const Done& done) {
  const bool is_held = found.lock == nullptr;
  const bool acts_once = options.fresh() || options.has_resume_step();
  if (!acts_once || options.mirror().empty() || (is_held ? machine_ : found.machine) != 0)
    return done(absl::OkStatus());
  pb::HelperRequest request;
  *request.mutable_find_unfinished()->mutable_options() = options;
  *request.mutable_find_unfinished()->mutable_command() = Describe(options, {});
  const auto adopt = [this, &earlier = is_held ? earlier_ : found.earlier,
                      mirror = options.mirror()](const pb::HelperReply& reply) {
    const pb::RunRecord& last = reply.unfinished();
    if (last.has_fresh() && !DiffersFrom(last.fresh())) {
      earlier.fresh = true;
      earlier.last.reset();  // The arguments in this machine's journal are an older command's.
    }
    if (last.has_resume_step()) earlier.resume_step = last.resume_step();
    if (last.has_fresh() || last.has_resume_step())
      earlier.mirrors_record = JoinPath(mirror, kRunRecordName);
  };
  helper_.Ask(
      request, kListingLimit, [this] { return stop_.requested(); },
      WithValue(NamingTheRun(options, done), adopt));
}

void RunContext::Enter(const pb::Options& options, const Found& found, const Done& done) {
  if (found.lock != nullptr) {
    machine_ = found.machine;
    first_machines_lock_ = found.first_machines_lock;
    if (machine_ != 0) console_.Say("joining the run in ", options.dir(), " as machine ", machine_);
  }
  const EarlierCommands& earlier = found.lock != nullptr ? found.earlier : earlier_;
  const bool changed = ArgumentsChanged(earlier);
  const bool repeats_fresh = options.fresh() && earlier.fresh && !changed;
  const bool fresh = options.fresh() && !repeats_fresh;
  if (repeats_fresh) {
    console_.Say("the last command carried out ", OptionAdvice("fresh"),
                 " and was interrupted, so this one continues it. To start over again, delete ",
                 earlier.Sources(options.dir()));
  }
  starts_over_ = fresh && machine_ == 0;

  const Done take_over = [this, options, &found, changed, asked = fresh,
                          done](const absl::Status& prepared) {
    const bool fresh = asked || starts_over_;
    if (!prepared.ok() || (found.lock == nullptr && !fresh)) return done(prepared);
    if (found.lock != nullptr) {
      Close();
      lock_ = found.lock;
      WakeForLostLock();
    }
    earlier_ = fresh ? EarlierCommands() : found.earlier;
    if (MustSpareMemory()) {
      console_.Say(
          "the last pod was killed, perhaps for want of memory, so this one keeps no snapshots in "
          "host memory, no standby and no preloader");
    }
    arguments_changed_ = earlier_.last && changed;
    if (arguments_changed_) {
      const auto& before = earlier_.last->command();
      console_.Say("the arguments have changed since the last run in ", options.dir(), "; ",
                   OptionAdvice("fresh"),
                   " would start over\n  before: ", ShellWords({before.begin(), before.end()}),
                   "\n  now:    ", ShellWords(invocation_.command));
    }
    events_.Attach(options, starts_over_ ? "" : HomeOf(options.dir(), machine_));
    const bool nothing_to_lose = !found.script && !has_checkpoints_ && options.mirror().empty();
    nothing_to_lose ? StartOver(options, done) : done(prepared);
  };
  // Until the mirror is known, loading the history could name a new run beside the mirror's.
  Prepare(options, /*load_history=*/!options.mirror().empty() && machine_ == 0, found.script,
          take_over);
}

pb::RunRecord RunContext::Describe(const pb::Options& options, const pb::Origin& origin) const {
  pb::RunRecord record = DescribeCommand(options, invocation_.working_dir, origin);
  record.set_unedited(unedited_);
  record.set_called(called_);
  // That directory is named after the arguments, which may change.
  if (options.dir() == default_dir_) record.set_name(options.checkpoints());
  // The record is written once the command has trained, which is when these are carried out.
  if (options.fresh()) *record.mutable_fresh() = ArgumentsOf(invocation_.command);
  if (options.has_resume_step()) record.set_resume_step(options.resume_step());
  return record;
}

void RunContext::Prepare(pb::Options options, bool load_history,
                         const std::optional<pb::Origin>& origin, const Done& done) {
  if (origin) record_ = Describe(options, *origin);
  if (machine_ == 0) options.set_fresh(starts_over_);
  pb::HelperRequest request;
  *request.mutable_prepare()->mutable_options() = options;
  request.mutable_prepare()->set_load_history(load_history);
  request.mutable_prepare()->set_read_only(machine_ != 0);
  if (!origin) request.mutable_prepare()->set_unedited(unedited_);
  if (origin) *request.mutable_prepare()->mutable_command() = record_;
  const auto adopt = [this, has_origin = origin.has_value()](const pb::HelperReply& reply) {
    starts_over_ |= reply.prepared().starts_over();
    had_state_ = reply.prepared().has_state();
    has_checkpoints_ = reply.prepared().has_checkpoints();
    earlier_record_ = reply.prepared().earlier();
    if (!starts_over_) {
      history_ = reply.prepared().history();
    } else if (!has_origin || history_.run_id().empty()) {
      history_.Clear();
      history_.set_run_id(NewRunId());
    }
    // Known by now, so that starting over need not wait for the mirror.
    *history_.mutable_replaced_run_ids() = reply.prepared().history().replaced_run_ids();
  };
  const bool copies = !options.checkpoints().empty() && !options.mirror().empty();
  helper_.Ask(
      request, copies ? kCopyingLimit : kListingLimit, [this] { return stop_.requested(); },
      WithValue(NamingTheRun(options, done), adopt));
}

void RunContext::StartOver(const pb::Options& options, const Done& done) {
  if (!starts_over_) return done(absl::OkStatus());
  pb::Options fresh = options;
  fresh.set_fresh(true);
  const auto directory = std::make_shared<RunDirectory>(RealFileSystem(), fresh, history_);
  const auto adopt = [this, options, directory](const std::string& aside) {
    if (!aside.empty()) console_.Say("starting over; the old state is now in ", aside);
    history_ = directory->history();
    starts_over_ = false;
    has_started_over_ = true;
    events_.Attach(options, options.dir());
  };
  files_.Call([directory, unedited = is_unedited()] { return directory->StartOver(unedited); },
              WithValue(NamingTheRun(options, done), adopt));
}

void RunContext::AttachJournal() {
  if (!starts_over_ || !is_open()) return;
  pb::Options options = options_;
  options.set_fresh(false);
  events_.Attach(options, home());
}

void RunContext::Admit(const pb::Origin& origin, int rank, const Done& done) {
  if (admitted_ && !history_.run_id().empty()) {
    if (rank < record_rank_) *record_.mutable_origin() = origin;
    record_rank_ = std::min(record_rank_, rank);
    return done(absl::OkStatus());
  }
  record_rank_ = rank;
  InOrder(
      {[this, origin](const Done& next) { Prepare(options_, /*load_history=*/true, origin, next); },
       [this](const Done& next) {
         has_checkpoints_ ? next(absl::OkStatus()) : StartOver(options_, next);
       }},
      [this, done](const absl::Status& status) {
        admitted_ |= status.ok();
        done(status);
      });
}

void RunContext::ReloadHistory(const Done& done) {
  if (machine_ == 0) return done(absl::OkStatus());
  Prepare(options_, /*load_history=*/true, std::nullopt, done);
}

std::shared_ptr<RunDirectory> RunContext::Directory() const {
  pb::Options options = options_;
  options.set_fresh(starts_over_);
  return std::make_shared<RunDirectory>(RealFileSystem(), options, history_, record_);
}

void RunContext::Begin(const Done& done) {
  StartOver(options_, [this, done](const absl::Status& status) {
    if (!status.ok()) return done(status);
    NoteBegun();
    AfterWrites(done);  // Behind the record and the journal's first events.
  });
}

void RunContext::NoteBegun() {
  if (record() != nullptr || starts_over_ || machine_ != 0) return;
  files_.Post([directory = Directory()] { directory->Begin(); });
  record_.set_run_id(history_.run_id());
}

void RunContext::Fork(const pb::Fork& fork, const Done& done) {
  const Step append = [this, fork](const Done& next) {
    const auto job = [directory = Directory(), fork]() -> absl::StatusOr<pb::History> {
      RETURN_IF_ERROR(directory->Fork(fork));
      return directory->history();
    };
    files_.Call(job, WithValue(next, [this](const pb::History& history) { history_ = history; }));
  };
  InOrder({[this](const Done& next) { Begin(next); }, append}, done);
}

void RunContext::NoteEnded(const pb::StateId& state) {
  if (starts_over_ || machine_ != 0 || !record_.has_origin()) return;
  const absl::Status written =
      files_.Wait([directory = Directory(), state] { return directory->End(state); });
  if (!written.ok()) console_.Say("cannot record that the run has ended: ", written.message());
  record_.set_run_id(history_.run_id());
  *record_.mutable_ended() = state;
}

void RunContext::Abandon() {
  if (!is_unedited() || std::exchange(abandoned_, true) || machine_ != 0) return;
  record_.mutable_ended();
  if (starts_over_) return;  // The record is written once the old run is aside.
  files_.Post([directory = Directory()] {
    directory->End({}).IgnoreError();
    RunSeed::Forget(directory->options().dir());
  });
  record_.set_run_id(history_.run_id());
}

bool RunContext::is_disposable() const {
  return is_unedited() && !invocation_.Sets("dir") && !invocation_.Sets("keep-last") &&
         !invocation_.Sets("checkpoint-every");
}

void RunContext::CleanUp() {
  if (!is_unedited() || !record_.has_ended() || machine_ != 0) return;
  files_.Post([dir = options_.dir(), first_place = Resolve({}).value_or(options_).dir(),
               digest = unedited_, discards = is_disposable() || abandoned_] {
    RunSeed::Forget(dir);
    RunSeed::Forget(first_place);  // Under --dir a launch gets its seed from there.
    if (discards) DiscardIfEnded(RealFileSystem(), dir, digest).IgnoreError();
  });
}

void RunContext::NoteFollowed(const Done& done) {
  if (starts_over_ || machine_ != 0) return done(absl::OkStatus());
  record_.set_followed(true);
  // On a full disk, the record may still reach the mirror.
  files_.Post([directory = Directory()] { directory->NoteFollowed().IgnoreError(); });
  AfterWrites(done);
}

void RunContext::Close() {
  next_wake_ = {};
  files_.Post([lock = std::move(lock_), held = std::move(held_)] {});
}

void RunContext::CloseAndHold() {
  next_wake_ = {};
  held_ = std::move(lock_);
}

void RunContext::Reopen(const Done& done) {
  Close();
  const auto found = std::make_shared<Found>();
  const auto lock = [found, dir = options_.dir(), program = invocation_.command[0],
                     most_machines = most_machines_] {
    return found->Lock(dir, program, most_machines);
  };
  const Step admit = [this, found](const Done& next) {
    lock_ = std::move(found->lock);
    WakeForLostLock();
    first_machines_lock_ = found->first_machines_lock;
    if (std::exchange(machine_, found->machine) != found->machine) events_.Attach(options_, home());
    Prepare(options_, /*load_history=*/true, record_.origin(), next);
  };
  InOrder({[this, lock](const Done& next) { files_.Call(lock, next); }, admit}, done);
}

bool RunContext::Relock() {
  Close();
  LockOptions options;
  options.machine = machine_;
  const auto lock = [directory = Directory(),
                     options]() -> absl::StatusOr<std::shared_ptr<RunLock>> {
    if (!directory->IsUnchanged()) return nullptr;
    return RunLock::Acquire(RealFileSystem(), directory->options().dir(), options);
  };
  lock_ = files_.Wait(lock).value_or(nullptr);
  return is_open();
}

void RunContext::DescribeEarlier(pb::ToWorker::Plan& plan) const {
  plan.set_starts_over(starts_over_);
  if (record() != nullptr) return;
  plan.set_told_of_other_arguments(arguments_changed_);
  if (earlier_record_.has_origin()) {
    *plan.mutable_origin() = earlier_record_.origin();
    if (earlier_record_.has_ended()) *plan.mutable_ended() = earlier_record_.ended();
  } else if (earlier_.ended_well && earlier_.saved) {
    *plan.mutable_ended() = *earlier_.saved;
  }
}

bool RunContext::DiffersFrom(const pb::Origin& arguments) const {
  // A launcher's arguments differ between machines, and between allocations.
  return MostMachines(invocation_.command) <= 1 &&
         CompareOrigins(arguments, ArgumentsOf(invocation_.command)).arguments;
}

bool RunContext::ArgumentsChanged(const EarlierCommands& earlier) const {
  if (!earlier.last || earlier.last->command().empty()) return false;
  const auto& before = earlier.last->command();
  return DiffersFrom(ArgumentsOf({before.begin(), before.end()}));
}

bool RunContext::MustSpareMemory() const { return earlier_.vanished && RunsInPod(); }

bool RunContext::RepeatsResumeStep() const {
  return options_.has_resume_step() && !options_.diagnose() &&
         options_.resume_step() == earlier_.resume_step;
}

std::string RunContext::WandbRunId() const {
  if (const char* users = std::getenv("WANDB_RUN_ID"); users != nullptr && *users != '\0')
    return users;
  if (earlier_.last && !earlier_.last->wandb_run_id().empty()) return earlier_.last->wandb_run_id();
  return history_.run_id().empty() ? NewRunId() : history_.run_id();  // The mirror knows that one.
}

// The lock's own thread finds the loss, and cannot wake the loop.
void RunContext::WakeForLostLock() {
  if (!lock_->needs_refresh()) return;
  next_wake_ = loop_.After(RunLock::kRefreshInterval / 5, [this] { WakeForLostLock(); });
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

void RunContext::RecordInjection(const pb::Injection& injection,
                                 const std::function<void()>& when_durable) {
  earlier_.fired_injections.insert(KeyOf(injection));
  pb::Event event;
  event.mutable_injected()->set_kind(injection.kind());
  event.mutable_injected()->set_step(injection.step());
  if (injection.has_rank()) event.mutable_injected()->set_rank(injection.rank());
  events_.Record(std::move(event), when_durable);
}

}  // namespace relight
