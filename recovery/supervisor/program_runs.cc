#include "recovery/supervisor/program_runs.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/directory/run_names.h"

namespace relight {
namespace {

constexpr absl::Duration kListingLimit = absl::Minutes(10);

}  // namespace

ProgramRuns::ProgramRuns(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
                         const Invocation& invocation, EventHook& hook)
    : loop_(loop),
      console_(console),
      files_(files),
      stop_(stop),
      invocation_(invocation),
      hook_(hook),
      helper_(loop, console),
      order_(invocation.working_dir),
      uses_library_(invocation.uses_library) {
  runs_.emplace_back(loop_, console_, files_, stop_, invocation_, hook_);
}

std::vector<SupervisedRun*> ProgramRuns::Others() {
  std::vector<SupervisedRun*> others;
  for (SupervisedRun& run : runs_) {
    const bool was_opened = run.context.is_open() || run.context.is_admitted();
    if (&run != &current() && was_opened && run.context.ownership().ok()) others.push_back(&run);
  }
  return others;
}

void ProgramRuns::RecordStart(pb::Event started) {
  started_ = started;
  current().events.Record(std::move(started));
}

void ProgramRuns::Open(Worker& worker, Connection& connection, const pb::FromWorker::Open& open,
                       const std::function<void(absl::StatusOr<pb::ToWorker::Opened>)>& done) {
  const int number = order_.Find(worker.runs(), open, connection.number(), absl::Now());
  const bool is_new = number == order_.size();
  // Asking about the first opens it, so that a program finds a directory in use before it goes on
  // to truncate a log.
  // So does asking about an unedited script's, which only then is known to start over or not.
  const bool opens = worker.runs().is_empty() || open.settings().count(kUneditedSetting) > 0;
  const bool only_asks = open.preview() && (!opens || worker.is_standby());
  if (is_new && worker.is_standby() && !only_asks) {
    return done(MisuseError("a standby cannot begin with a run of its own"));
  }
  if (number == static_cast<int>(runs_.size())) {
    runs_.emplace_back(loop_, console_, files_, stop_, invocation_, hook_)
        .events.RecordInJournal(started_);
  }
  SupervisedRun& run = runs_[number];
  Settings settings(open.settings().begin(), open.settings().end());
  settings["dir"] = order_.NameOf(number, open);
  const absl::StatusOr<pb::Options> asked = run.context.Resolve(settings);
  if (!asked.ok()) return done(asked.status());
  const pb::PlaceRequest request = order_.RequestFor(number, open, *asked);

  const auto placed = [=, &run, &worker, &connection](const absl::StatusOr<pb::Place>& place) {
    if (!place.ok()) return done(place.status());
    const auto reply = [=, &run, &worker] {
      pb::ToWorker::Opened opened;
      *opened.mutable_options() = Placed(*asked, *place);
      if (IgnoresResumeStep(number, *place)) opened.mutable_options()->clear_resume_step();
      opened.set_machine(run.context.machine());
      opened.set_needs_gpu(run.library.trained_on_gpu());
      // A standby will resume from what the worker saves meanwhile.
      opened.set_has_state(worker.is_standby() ||
                           (is_new && only_asks ? place->has_state() : run.library.has_state()));
      done(opened);
    };
    if (only_asks) return reply();
    run.context.AllowMachines(open.most_machines());
    run.context.SetPlace(request.called(), *place);
    const Step configure = [=, &run](const Done& next) { run.context.Configure(settings, next); };
    const Step take_out = [&run, &worker](const Done& next) {
      worker.is_standby() ? next(absl::OkStatus()) : run.TakeOut(next);
    };
    InOrder({configure, take_out}, [=, &run, &worker, &connection](const absl::Status& status) {
      if (!status.ok()) return done(status);
      order_.NoteOpened(worker.runs(), number, open, connection.number(), *asked, *place);
      connection.set_run(number);
      if (is_new) NoteOpened(number, *place);
      if (!open.preview() && open.ranks() <= 1 && !worker.is_standby() &&
          !NamesSameRun(order_.NameOf(number, open),
                        AbsolutePath(open.dir(), invocation_.working_dir), absl::Now())) {
        console_.Say("the program now names ", open.dir(), ", which continues the run in ",
                     run.context.options().dir());
      }
      reply();
    });
  };
  FindPlace(number, request, /*with_state=*/only_asks, placed);
}

void ProgramRuns::FindPlace(int number, const pb::PlaceRequest& request, bool with_state,
                            const std::function<void(absl::StatusOr<pb::Place>)>& done) {
  if (const auto known = order_.PlaceOf(number, request.options())) return done(*known);
  if (IsPlain(request) && !with_state) return done(pb::Place());
  pb::HelperRequest work;
  *work.mutable_find_place() = request;
  helper_.Ask(
      work, kListingLimit, [this] { return stop_.requested(); },
      [done](const absl::StatusOr<pb::HelperReply>& reply) {
        reply.ok() ? done(reply->place()) : done(reply.status());
      });
}

void ProgramRuns::NoteOpened(int number, const pb::Place& place) {
  SupervisedRun& run = runs_[number];
  const std::string& dir = run.context.options().dir();
  if (place.in_dir() > 1) console_.Say("this run is kept in ", dir);
  if (!IgnoresResumeStep(number, place)) return;
  run.library.IgnoreResumeStep();
  if (number == 0) {
    console_.Say(OptionAdvice("resume-step", "STEP"), " is for the last run that was begun, and ",
                 "another followed the one in ", dir);
  }
}

// A run's own setting counts for that run.
bool ProgramRuns::IgnoresResumeStep(int number, const pb::Place& place) const {
  const SettingLayers& given = invocation_.settings;
  return given.flags.count("resume-step") + given.environment.count("resume-step") > 0 &&
         !order_.TakesResumeStep(number, place);
}

void ProgramRuns::Enter(const Connection& connection, const Done& done) {
  const int number = connection.run().value_or(current_);
  SupervisedRun& run = runs_[number];
  RunOrder::NoteResumed(worker_->runs(), number);
  entered_.insert(number);
  std::vector<Step> steps;
  if (number != current_) {
    progressed_ |= current().library.EndAttempt();
    for (Connection* trainer : worker_->Trainers()) {
      if (trainer->session().has_plan) trainer->ForgetTraining();
    }
    for (int other = 0; other < count(); ++other) {
      // A run that this attempt has yet to reach is needed only until a new one begins.
      const bool is_left = entered_.count(other) > 0 || !run.context.is_admitted();
      SupervisedRun& left = runs_[other];
      if (other == number || !is_left || !left.context.is_open() || !left.context.is_admitted())
        continue;
      steps.emplace_back([&left, other](const Done& next) { left.PutAway(other == 0, next); });
    }
    current_ = number;
    run.events.set_attempt(attempt_);
    run.library.BeginAttempt(*worker_, TermsOfCurrent());
  }
  steps.emplace_back([&run](const Done& next) { run.TakeOut(next); });
  InOrder(std::move(steps), done);
}

LibraryRun::Terms ProgramRuns::TermsOfCurrent() const {
  LibraryRun::Terms terms = terms_;
  if (current_ != faulted_ || order_.WasOver(current_)) terms.older_than.reset();
  if (current_ != faulted_ && terms.diagnose_until && !current().context.options().diagnose()) {
    // The runs before the fault go as ever. One behind it shows that the fault has stayed away.
    terms.diagnose_until = entered_.count(faulted_) > 0 ? std::optional<int64_t>(-1) : std::nullopt;
  }
  return terms;
}

absl::Status ProgramRuns::BeginAttempt(Worker& worker, int number, const LibraryRun::Terms& terms) {
  worker_ = &worker;
  attempt_ = number;
  terms_ = terms;
  entered_.clear();
  progressed_ = false;
  current().events.set_attempt(number);
  current().library.BeginAttempt(worker, TermsOfCurrent());
  if (!worker.session().awaits_plan) return absl::OkStatus();
  RETURN_IF_ERROR(RunToEnd(loop_, [&](const Done& done) { Enter(worker.Lead(), done); }));
  current().library.SendPlan(worker.Lead());
  return absl::OkStatus();
}

bool ProgramRuns::EndAttempt() {
  worker_ = nullptr;
  return current().library.EndAttempt() || progressed_;
}

void ProgramRuns::NoteFault(int64_t seen_ns) {
  faulted_ = current_;
  ++faults_;
  current().library.NoteFault(seen_ns);
}

int ProgramRuns::faults() const {
  int faults = faults_;
  for (const SupervisedRun& run : runs_) faults += run.library.undone();
  return faults;
}

void ProgramRuns::NotePredecessorGone() {
  terms_.predecessor_alive = false;
  current().library.NotePredecessorGone();
}

}  // namespace relight
