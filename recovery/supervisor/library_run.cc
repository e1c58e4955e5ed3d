#include "recovery/supervisor/library_run.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/advice.h"
#include "base/status_macros.h"
#include "checkpoint/store/lineage.h"
#include "recovery/classify/kinds.h"
#include "recovery/policy/judge.h"
#include "recovery/policy/messages.h"

namespace relight {
namespace {

// After a shorter one the worker saves a newer state itself, and one write is enough.
constexpr absl::Duration kLongStep = absl::Milliseconds(200);
constexpr absl::Duration kFirstProgressWait = absl::Seconds(1);
constexpr absl::Duration kLongestProgressWait = absl::Seconds(15);

// A job has resumed when its slowest rank has.
pb::FromWorker::Restored Merged(const std::vector<Connection*>& trainers) {
  pb::FromWorker::Restored all = *trainers.front()->session().restored;
  for (size_t i = 1; i < trainers.size(); ++i) {
    const pb::FromWorker::Restored& one = *trainers[i]->session().restored;
    all.set_tier(std::max(all.tier(), one.tier()));
    all.set_rescued(all.rescued() || one.rescued());
    all.set_monotonic_ns(std::max(all.monotonic_ns(), one.monotonic_ns()));
    all.set_state_bytes(all.state_bytes() + one.state_bytes());
    for (const std::string& line : one.passed_over()) {
      if (!absl::c_linear_search(all.passed_over(), line)) all.add_passed_over(line);
    }
  }
  return all;
}

// A job loses what its costliest rank does.
void DescribeCost(const std::vector<Connection*>& trainers, pb::Event::Progress& into) {
  const double uptime = static_cast<double>(MonotonicNanos()) / 1e9;
  double largest_share = -1;
  for (const Connection* trainer : trainers) {
    const double trained = static_cast<double>(trainer->progress().trained_ns) / 1e9;
    const double cost = static_cast<double>(trainer->progress().cost_ns) / 1e9;
    const bool credible = trained > 0 && trained <= uptime && cost >= 0;
    if (!credible || cost / trained <= largest_share) continue;
    largest_share = cost / trained;
    into.set_trained_seconds(trained);
    into.set_cost_seconds(std::min(cost, trained));
  }
}

}  // namespace

LibraryRun::LibraryRun(EventLoop& loop, Console& console, StopRequest& stop, RunContext& run,
                       EventSink& events, MirrorScheduler& mirror)
    : loop_(loop),
      console_(console),
      run_(run),
      events_(events),
      mirror_(mirror),
      saver_(loop, console, stop, run, events, slots_,
             {[this] { return !FaultIsAhead(); },
              [this](int rank, const pb::ToWorker::Saved& saved) { TellSaved(rank, saved); },
              [this](const pb::ToWorker::DiskIdle& idle) { TellDiskIdle(idle); },
              [this] {
                run_.NoteBegun();
                mirror_.Request(saver_.on_disk());
              }}),
      rescuer_(loop, console, run, slots_, saver_) {}

void LibraryRun::BeginAttempt(Worker& worker, const Terms& terms) {
  worker_ = &worker;
  terms_ = terms;
}

bool LibraryRun::EndAttempt() {
  next_progress_ = {};
  next_look_ = {};
  const auto& leaving = worker_->session().leaving;
  nothing_to_resume_ |= leaving && leaving->reason() == pb::FromWorker::Leaving::NEEDS_COLD_START;
  verify_first_ |= leaving && leaving->reason() == pb::FromWorker::Leaving::FOUND_DAMAGE;
  if (leaving && leaving->has_recheck()) recheck_ = leaving->recheck();
  rescuer_.Forget();
  if (worker_->session().restored) {
    credit_ns_ = worker_->progress().credit_ns;
    write_ns_ = worker_->progress().write_ns;
  }
  // What a diagnostic rerun does is not kept.
  const bool progressed =
      !terms_.diagnose_until && worker_->StepsDone().value_or(0) > furthest_step_;
  if (progressed) furthest_step_ = *worker_->StepsDone();
  if (progressed || worker_->session().finished) fault_ahead_ = false;
  RecordProgress();
  worker_ = nullptr;
  return progressed;
}

void LibraryRun::NoteFault(int64_t seen_ns) {
  fault_ahead_ = true;
  fault_seen_ns_ = seen_ns;
}

bool LibraryRun::FaultIsAhead() const {
  return fault_ahead_ &&
         (worker_ == nullptr ||
          (!worker_->session().finished && worker_->StepsDone().value_or(0) <= furthest_step_));
}

void LibraryRun::NotePredecessorGone() {
  if (!std::exchange(terms_.predecessor_alive, false) || !worker_->session().has_plan) return;
  pb::ToWorker message;
  message.mutable_predecessor_gone();
  worker_->Lead().Send(message);
}

void LibraryRun::SendPlan(Connection& connection) {
  const Connection::SessionState& session = connection.session();
  const pb::Options& options = run_.options();
  pb::ToWorker message;
  pb::ToWorker::Plan& plan = *message.mutable_plan();
  *plan.mutable_history() = run_.history();
  run_.DescribeEarlier(plan);
  plan.set_restarted(recorded_step_.has_value());
  const std::vector<int> descriptors =
      slots_.Describe(slots_.Of(session.rank), *plan.mutable_slots());
  for (pb::Slot& slot : *plan.mutable_slots())
    slot.set_being_saved(saver_.HandOver(slot.id(), session.rank));
  plan.set_disk_busy(session.ranks == 1 && saver_.busy());  // Ranks write where no sweep goes.
  if (FaultIsAhead()) plan.set_furthest_step(furthest_step_);
  if (terms_.older_than) plan.set_older_than(*terms_.older_than);
  if (terms_.diagnose_until) plan.set_diagnose_until(*terms_.diagnose_until);
  plan.set_corruptions(corruptions_);
  *plan.mutable_recheck() = recheck_;
  if (recheck_.results_size() > 0) plan.set_older_than(recheck_.step());
  recheck_.clear_results();
  plan.set_verify_first(verify_first_);
  plan.set_no_rescue(gpu_distrusted_);
  plan.set_credit_ns(credit_ns_);
  plan.set_write_ns(write_ns_);
  plan.set_predecessor_alive(terms_.predecessor_alive);
  if (run_.RepeatsResumeStep() && !std::exchange(resume_step_done_, true)) {
    console_.Say("the last command carried out ",
                 OptionAdvice("resume-step", absl::StrCat(options.resume_step())),
                 " and was interrupted, so this one continues it. To go back again, delete ",
                 run_.earlier().Sources(run_.home()));
  }
  if (goes_back()) plan.set_resume_step(options.resume_step());
  for (pb::Injection& injection : run_.PendingInjections(session.rank, session.ranks)) {
    *plan.add_injections() = std::move(injection);
  }
  if (no_device_slots_ || options.has_device_slots()) {
    plan.set_device_slots(no_device_slots_ ? 0 : options.device_slots());
  }
  no_host_slots_ |= run_.MustSpareMemory();
  if (no_host_slots_ || options.has_host_slots()) {
    plan.set_host_slots(no_host_slots_ ? 0 : options.host_slots());
  }
  connection.Send(message, descriptors);
}

void LibraryRun::NoteRestored(const Connection& connection) {
  trained_on_gpu_ |= connection.session().restored->uses_gpu();
  const std::vector<Connection*> trainers = worker_->Trainers();
  std::vector<int> ranks;
  ranks.reserve(trainers.size());
  for (const Connection* trainer : trainers) ranks.push_back(trainer->session().rank);
  slots_.KeepRanks(ranks);
  saver_.SetRanks(connection.session().ranks, ranks, *connection.session().restored);
  if (absl::c_all_of(trainers,
                     [](Connection* one) { return one->session().restored.has_value(); })) {
    RecordRestore(Merged(trainers));
  }
}

void LibraryRun::RecordRestore(const pb::FromWorker::Restored& restored) {
  furthest_step_ = std::max(furthest_step_, restored.id().step());
  saver_.set_state_bytes(restored.state_bytes());
  if (restored.tier() == pb::DISK || restored.tier() == pb::MIRROR)
    saver_.NoteOnDisk(restored.id());
  nothing_to_resume_ = verify_first_ = false;
  const bool is_passed_again =
      finished_ && restored.finished() && !fault_seen_ns_ && restored.passed_over().empty();
  finished_.reset();
  if (restored.finished() && !goes_back()) {
    *finished_.emplace().mutable_id() = restored.id();
    mirror_.Request(saver_.on_disk());  // An earlier command may have left it behind.
  }

  pb::Event event;
  pb::Event::Restored& record = *event.mutable_restored();
  record.set_tier(restored.tier());
  record.set_rescued(restored.rescued() && restored.tier() == pb::DEVICE);
  *record.mutable_id() = restored.id();
  record.set_finished(restored.finished());
  *record.mutable_passed_over() = restored.passed_over();
  record.set_state_bytes(restored.state_bytes());
  record.set_uses_gpu(restored.uses_gpu());
  if (worker_->SpansMachines()) record.set_job_id(restored.job_id());
  record.set_fresh(run_.options().fresh() && !run_.starts_over());
  if (resume_step_done_ && run_.options().has_resume_step())
    record.set_resume_step(run_.options().resume_step());
  const std::optional<pb::StateId>& saved = run_.earlier().saved;
  const bool first_restore = !recorded_step_;
  if (first_restore && restored.tier() == pb::NO_TIER && saved && !restored.passed_left_early() &&
      !run_.options().has_resume_step()) {
    console_.Say("warning: the journal records a checkpoint of step ", saved->step(), ", but ",
                 run_.options().dir(), " has none now; starting from step 0");
  }
  if (const std::optional<int64_t> seen_ns = std::exchange(fault_seen_ns_, std::nullopt)) {
    const int64_t resumed_ns = std::clamp(restored.monotonic_ns(), *seen_ns, MonotonicNanos());
    record.set_recovery_ms(static_cast<double>(resumed_ns - *seen_ns) / 1e6);
  }
  std::string text = DescribeRestore(record, run_.options().dir());
  if (run_.is_unedited() && record.finished() && !record.has_recovery_ms()) {
    text = absl::StrCat("this training has already finished, at step ", record.id().step(),
                        ", so the script goes on from its result");
  }
  if (!text.empty() && !is_passed_again) console_.Say(text);
  events_.Record(std::move(event));
  recorded_step_ = restored.id().step();
  RecordProgressAfter(kFirstProgressWait);
}

void LibraryRun::NoteFinished(const pb::FromWorker::Finished& finished) {
  terms_.older_than.reset();
  finished_ = finished;
  RecordProgress();
  // It got to the same end again, which an earlier command may have left out of the mirror.
  if (!finished.has_id() && finished.left_early() && !run_.options().has_resume_step())
    mirror_.Request();
  saver_.NoteFinished();
}

void LibraryRun::NoteUndone(const pb::Fault& told) {
  CountCorruption();
  ++undone_;
  pb::Event event;
  event.mutable_failed()->set_answer(pb::Event::Failed::UNDONE);
  pb::Fault& fault = *event.mutable_failed()->mutable_fault();
  fault.set_kind(pb::CORRUPTION);
  fault.set_step(std::max<int64_t>(told.step(), 0));
  fault.set_error(OneLine(told.error()));
  if (told.has_rank()) fault.set_rank(told.rank());
  fault.set_advice(std::string(AdviceFor(fault.kind())));
  console_.Say(DescribeFault(fault), "\n", kUndone);
  events_.Record(std::move(event));
}

void LibraryRun::SaveWhileHeldUp() {
  if (worker_ == nullptr || worker_->session().finished) return;
  SharedProgress& progress = worker_->progress();
  uint32_t writer = SharedProgress::kNobody;
  if (progress.phase != SharedProgress::kSaving && Since(progress.last_boundary_ns) > kLongStep &&
      (worker_->HasRanks() ||
       progress.disk_writer.compare_exchange_strong(writer, SharedProgress::kHelper))) {
    saver_.SaveNewest();
    if (!saver_.busy()) LetWorkerWrite();
    return;
  }
  next_look_ = loop_.After(kLongStep / 4, [this] { SaveWhileHeldUp(); });
}

void LibraryRun::LetWorkerWrite() {
  uint32_t writer = SharedProgress::kHelper;
  worker_->progress().disk_writer.compare_exchange_strong(writer, SharedProgress::kNobody);
}

void LibraryRun::StartLineage(const pb::Fork& fork, const Done& done) {
  run_.Fork(fork, [this, step = fork.step(), done](const absl::Status& forked) {
    if (!forked.ok()) return done(forked);
    terms_.older_than.reset();  // A later run in the same process must not go back again.
    mirror_.Request();
    if (!run_.options().has_resume_step() || std::exchange(resume_step_done_, true))
      return done(forked);
    // The user abandoned the later steps, so doing them again is progress.
    furthest_step_ = step;
    pb::Event event;
    event.mutable_went_back()->set_step(run_.options().resume_step());
    events_.Record(std::move(event), [done] { done(absl::OkStatus()); });
  });
}

void LibraryRun::PutAway(const Done& done) {
  InOrder({[this](const Done& next) { saver_.Flush(next); },
           [this](const Done& next) { run_.NoteFollowed(next); },
           [this](const Done& next) { mirror_.CatchUp(next); }},
          [this, done](const absl::Status& status) {
            if (status.ok()) slots_.KeepRanks({});
            done(status);
          });
}

void LibraryRun::GiveUpMemory(pb::FailureKind kind) {
  (kind == pb::DEVICE_OOM ? no_device_slots_ : no_host_slots_) = true;
  if (!saver_.FlushToDisk().ok()) return;  // The slots hold the only copy.
  slots_.DropTier(pb::DEVICE);
  slots_.DropTier(pb::HOST);
}

void LibraryRun::PutRescuedOnDisk() {
  const std::optional<uint64_t> rescued = slots_.Rescued();
  if (rescued && saver_.FlushToDisk().ok()) slots_.Drop(*rescued);
}

void LibraryRun::DistrustGpu() {
  no_device_slots_ = gpu_distrusted_ = true;
  slots_.DropTier(pb::DEVICE);
}

absl::Status LibraryRun::SkipStep(int64_t step) {
  pb::Fork fork;
  fork.set_step(step);
  fork.set_reason(absl::StrCat("step ", step, " faults every time"));
  fork.add_skipped_steps(step);
  RETURN_IF_ERROR(RunToEnd(loop_, [&](const Done& done) { StartLineage(fork, done); }));
  pb::Event event;
  event.mutable_skipped()->set_step(step);
  events_.Record(std::move(event));
  return absl::OkStatus();
}

int LibraryRun::skips_left() const {
  return run_.options().skip_budget() - static_cast<int>(SkippedSteps(run_.history()).size());
}

bool LibraryRun::has_state() const {
  if (nothing_to_resume_) return false;
  return run_.had_state() || saver_.on_disk() || !slots_.Committed(run_.history()).empty();
}

void LibraryRun::RecordProgress() {
  const std::optional<int64_t> step = worker_->StepsDone();
  if (!step || terms_.diagnose_until || std::exchange(recorded_step_, step) == step) return;
  pb::Event event;
  event.mutable_progress()->set_step(*step);
  event.mutable_progress()->set_total_steps(std::max<int64_t>(worker_->progress().total_steps, 0));
  slots_.DescribeNewest(run_.history(), *event.mutable_progress());
  DescribeCost(worker_->Trainers(), *event.mutable_progress());
  events_.Record(std::move(event));
}

void LibraryRun::RecordProgressAfter(absl::Duration wait) {
  next_progress_ = loop_.After(wait, [this, wait] {
    RecordProgress();
    RecordProgressAfter(std::min(wait * 1.25, kLongestProgressWait));
  });
}

void LibraryRun::TellSaved(int rank, const pb::ToWorker::Saved& saved) {
  if (worker_ == nullptr) return;
  pb::ToWorker message;
  *message.mutable_saved() = saved;
  for (Connection* trainer : worker_->Trainers()) {
    if (trainer->session().has_plan && trainer->session().rank == rank) trainer->Send(message);
  }
}

void LibraryRun::TellDiskIdle(const pb::ToWorker::DiskIdle& idle) {
  if (worker_ == nullptr) return;
  if (!saver_.busy()) LetWorkerWrite();
  pb::ToWorker message;
  *message.mutable_disk_idle() = idle;
  for (Connection* trainer : worker_->Trainers()) {
    if (trainer->session().awaits_idle_disk) trainer->Send(message);
  }
}

}  // namespace relight
