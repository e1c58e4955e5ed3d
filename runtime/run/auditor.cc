#include "runtime/run/auditor.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "proto/corruption.h"
#include "proto/json.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/leave.h"
#include "runtime/slots/room.h"

namespace relight {
namespace {

constexpr int kProofSteps = 3;
constexpr int kMostMisses = 8;
// From further back, a restart is the quicker way to a step.
constexpr int64_t kMostStepsBack = 500;
// Until then it is not known how much GPU memory the trainer needs.
constexpr int64_t kWarmUpSteps = 2;
constexpr double kGpuShareInWarmUp = 0.1;

bool InOneLoop(const pb::Position& a, const pb::Position& b) {
  return a.epoch() == b.epoch() && a.loop() == b.loop() && a.mid_epoch() == b.mid_epoch();
}

// The trainer's state may be half overwritten by now.
absl::Status FaultIfDamaged(const absl::Status& status) {
  if (absl::IsDataLoss(status))
    ReportFault(MakeFault(pb::CORRUPTION, std::string(status.message())));
  return status;
}

}  // namespace

Auditor::Auditor(Link& link, const pb::Options& options, const pb::ToWorker::Plan& plan,
                 const Group& group, Trainer& trainer, Metrics& metrics, pb::State& heading)
    : link_(link),
      options_(options),
      plan_(plan),
      group_(group),
      trainer_(trainer),
      metrics_(metrics),
      heading_(heading),
      percent_(plan.has_diagnose_until() ? 0 : options.audit()),
      jumps_(plan.recheck().earlier_jumps()),
      corruptions_(plan.corruptions()),
      proofs_left_(kProofSteps) {
  if (plan.recheck().results_size() == 0) return;
  audit_ = {plan.recheck(), step(), /*went_back=*/false, /*by_restart=*/true};
  is_proven_ = true;
}

void Auditor::NoteMetric(const std::string& name, double value) {
  if (!is_on() || open_step_ != step() || went_back()) return;
  if (auto jump = jumps_.Add(name, value); jump && !jump_) jump_ = ValidUtf8(*jump);
}

void Auditor::Settle(bool ended) {
  open_step_.reset();
  goes_back_ = false;
  if (!audit_ || (!ended && step() <= audit_->recheck.step())) return;
  // The first run went on where this one has ended, and its states would win a restore.
  if (is_second_run() && step() <= audit_->recheck.step()) fork_ = audit_->first_step;
  audit_.reset();
}

void Auditor::WarnIfCutShort() const {
  if (!is_second_run() || audit_->recheck.jump().empty()) return;
  Say("warning: audit: the stop has cut the repeat short, so the steps from ", audit_->first_step,
      " on are saved unchecked.");
}

absl::StatusOr<bool> Auditor::BeginStep(bool may_span) {
  if (!is_on() || trainer_.device()->Capturing()) return false;
  open_step_ = step();
  may_span_ = may_span;
  jump_.reset();
  if (audit_ && audit_->recheck.results_size() > 0) return false;
  audit_.reset();
  if (proofs_left_ == 0 && !IsSampled(step(), percent_)) return false;
  ASSIGN_OR_RETURN(const bool copied, TakeCopy());
  if (!copied) return false;
  audit_.emplace().first_step = step();
  audit_->recheck.set_step(step());
  return true;
}

absl::StatusOr<bool> Auditor::TakeCopy() {
  const auto saving = SavingPhase(link_.progress());
  copied_heading_.reset();
  RETURN_IF_ERROR(trainer_.Gather());
  const bool spares_gpu = plan_.has_device_slots() && plan_.device_slots() == 0;
  uint64_t gpu_room = trainer_.gpu() == nullptr || spares_gpu ? 0 : GpuRoom(*trainer_.gpu());
  if (step() < first_step_ + kWarmUpSteps) gpu_room *= kGpuShareInWarmUp;
  const absl::Status taken = copy_.Take(trainer_.tracked(), trainer_.gpu(), gpu_room);
  if (!absl::IsResourceExhausted(taken)) RETURN_IF_ERROR(taken);
  if (group_.First(!taken.ok()) < group_.size()) {
    NoteMiss(taken.ok() ? "another rank has no room for a copy of its state" : taken.message());
    return false;
  }
  copied_heading_ = heading_;
  return true;
}

absl::StatusOr<bool> Auditor::EndStep(bool adapts) {
  // Compared as an optional, it would show in the user's valgrind as a read of undefined bytes.
  if (std::exchange(open_step_, std::nullopt).value_or(-1) != step() || !is_on()) return false;
  if (trainer_.device()->Capturing()) return false;
  // Ranks would have to tell each other of a jump in every step.
  if (jump_ && is_proven_ && !audit_ && !group_.several()) {
    audit_.emplace().first_step = copied_heading_ ? copied_heading_->id().step() : 0;
    audit_->recheck.set_step(step());
    jumps_.NoteAudited();
  }
  if (!audit_ || audit_->recheck.step() != step()) return false;
  pb::Recheck& recheck = audit_->recheck;
  if (jump_ && recheck.results_size() == 0) recheck.set_jump(*jump_);
  if (link_.progress().stop_signal != 0 && !group_.several() && recheck.results_size() == 0) {
    return false;  // The grace period is for saving.
  }

  const auto saving = SavingPhase(link_.progress());
  RETURN_IF_ERROR(trainer_.Gather());
  ASSIGN_OR_RETURN(latest_, DigestEntries(trainer_.tracked(), trainer_.gpu()));
  NamedDigests compared;
  absl::c_copy_if(latest_, std::back_inserter(compared), [this](const auto& entry) {
    return absl::c_none_of(ignored_, [&](auto& one) { return absl::StartsWith(entry.name, one); });
  });
  *recheck.add_results() = ResultOf(compared);
  const int runs = recheck.results_size();
  const bool is_settled =
      runs == 3 || (runs == 2 && group_.First(!AreEqual(recheck.results(0), recheck.results(1))) ==
                                     group_.size());
  if (!is_settled) return RunAgain(adapts);
  Conclude(compared);
  return false;
}

bool Auditor::CanRestart() const {
  return link_.supervised() && !restarts_differ_ &&
         !(options_.has_max_restarts() && options_.max_restarts() == 0);
}

bool Auditor::CanGoBackInProcess() const {
  if (!copied_heading_ || !InOneLoop(copied_heading_->position(), heading_.position()))
    return false;
  const int64_t back = step() - copied_heading_->id().step();
  return back == 0 || (may_span_ && (back <= kMostStepsBack || !CanRestart()));
}

absl::StatusOr<bool> Auditor::RunAgain(bool adapts) {
  pb::Recheck& recheck = audit_->recheck;
  goes_back_ = group_.First(!CanGoBackInProcess() || !(adapts || copy_.Fits(trainer_.tracked()))) ==
               group_.size();
  const bool is_for_jump = !recheck.jump().empty() && is_proven_ && !group_.several();
  if (is_for_jump && recheck.results_size() == 1) {
    const char* restart = CanRestart() ? "restarting to run the last steps again"
                                       : "only a restart could run the last steps again";
    Say("audit: ", recheck.jump(), " by step ", step(), "; ",
        goes_back_ ? "running " + Steps() + " again" : restart);
  }
  if (goes_back_) return true;
  if (is_for_jump && CanRestart()) {
    for (pb::Recheck::Result& result : *recheck.mutable_results()) FitIntoMessage(result);
    recheck.set_earlier_jumps(jumps_.count());
    pb::FromWorker::Leaving leaving;
    leaving.set_reason(pb::FromWorker::Leaving::NEEDS_RECHECK);
    *leaving.mutable_recheck() = recheck;
    Leave(leaving);
  }
  if (!is_for_jump) NoteMiss("the steps keep changing which entries are tracked");
  audit_.reset();
  return false;
}

absl::Status Auditor::Read(std::string_view name, absl::Span<char> into) const {
  return FaultIfDamaged(copy_.Read(name, into, trainer_.gpu()));
}

absl::Status Auditor::GoBack() {
  if (!std::exchange(goes_back_, false)) return MisuseError("no audit has asked to go back");
  const auto saving = SavingPhase(link_.progress());
  RETURN_IF_ERROR(trainer_.device()->AbandonOverlap());
  RETURN_IF_ERROR(trainer_.Gather());
  const int64_t first_step = audit_->first_step;
  if (!is_second_run()) {
    if (first_step < step()) fork_ = first_step;
    metrics_.GoBackTo(*copied_heading_);
    *heading_.mutable_kept() = copied_heading_->kept();
  }
  RETURN_IF_ERROR(FaultIfDamaged(copy_.PutBack(trainer_.tracked(), trainer_.gpu())));
  heading_.mutable_id()->set_step(first_step);
  if (copied_heading_->has_position()) *heading_.mutable_position() = copied_heading_->position();
  link_.progress().host_step = first_step;
  RETURN_IF_ERROR(trainer_.device()->MarkStepsDone(first_step));
  audit_->went_back = true;
  open_step_ = first_step;
  is_going_back_ = true;
  const absl::Cleanup hooks_end = [this] { is_going_back_ = false; };
  return trainer_.AfterLoad(first_step);
}

void Auditor::Conclude(const NamedDigests& digests) {
  const pb::Recheck& recheck = audit_->recheck;
  const pb::Recheck::Result& last = *recheck.results().rbegin();
  // With the first run; with the second; and entry by entry with one of them.
  int64_t agrees[] = {AreEqual(last, recheck.results(0)), AreEqual(last, recheck.results(1)),
                      IsMadeOf(last, recheck.results(0), recheck.results(1))};
  group_.Minimum(agrees);
  misses_ = 0;
  if (recheck.results_size() == 2 || (agrees[0] != 0 && IsGuardToBlame(digests))) {
    if (!recheck.jump().empty()) {
      Say("audit: ", Steps(),
          " gave the same bits again. The data is the cause, not the hardware.");
    }
    const bool is_last_proof = proofs_left_ == 1;
    proofs_left_ = std::max(proofs_left_ - 1, 0);
    if (is_last_proof && !std::exchange(is_proven_, true) && !plan_.restarted()) {
      Tell(absl::StrCat("audit: the trainer is deterministic. ", percent_,
                        "% of its steps run twice."));
    }
  } else if (agrees[0] != 0 || agrees[1] != 0 || agrees[2] != 0) {
    ReportCorruption(digests, recheck.results(agrees[0] != 0 ? 1 : 0));
  } else {
    ReportNoAgreement(digests);
  }
  // A new copy, so that the next jump does not run the same steps once more.
  if (audit_->first_step < step()) proofs_left_ = std::max(proofs_left_, 1);
  audit_.reset();
}

// As when it leaves out an evaluation, whose loader draws a seed.
bool Auditor::IsGuardToBlame(const NamedDigests& digests) {
  const pb::Recheck::Result& repeat = audit_->recheck.results(1);
  if (audit_->by_restart || group_.First(TensorsDiffer(digests, repeat)) < group_.size())
    return false;
  if (!std::exchange(told_of_guard_, true)) {
    Tell(absl::StrCat("warning: audit: the repeat of ", Steps(), " differs in ",
                      Differences(digests, repeat),
                      ", and in no tensor. It may leave out code that "
                      "draws or counts. Such a step runs a third time, and that result counts."));
  }
  return true;
}

void Auditor::ReportCorruption(const NamedDigests& digests, const pb::Recheck::Result& wrong) {
  const bool differs = !AreEqual(ResultOf(digests), wrong);
  ++corruptions_;
  const int first = group_.First(differs);
  // Through their collectives, one rank's fault may have reached the others.
  const bool is_alone = group_.First(differs && group_.rank() != first) == group_.size();
  if (group_.rank() != first) return;
  pb::Fault fault =
      MakeFault(pb::CORRUPTION, absl::StrCat("one of three runs of ", Steps(),
                                             " gave other bits, in ", Differences(digests, wrong)));
  fault.set_step(step());
  if (is_alone && group_.several()) fault.set_rank(first);
  if (corruptions_ >= kMostCorruptions) ReportFault(std::move(fault));
  pb::FromWorker note;
  *note.mutable_undone() = std::move(fault);
  link_.Note(note);
}

void Auditor::ReportNoAgreement(const NamedDigests& digests) {
  const std::string what = absl::StrCat("three runs of ", Steps(), " gave three results, in ",
                                        Differences(digests, audit_->recheck.results(1)));
  if (audit_->by_restart) {
    restarts_differ_ = true;
    Tell(absl::StrCat("audit: ", what, ". A restart changes this trainer's bits, so the cause of ",
                      "the jump is not known."));
  } else if (!is_proven_) {
    TurnOff(
        absl::StrCat("the trainer is not deterministic: ", what,
                     ". Use deterministic kernels, and track all that a step changes: what is not "
                     "tracked has now moved on three times"));
  } else if (proofs_left_ > 0) {
    TurnOff(absl::StrCat(what, ". The trainer is no longer deterministic, or the GPU is failing"));
  } else {
    Tell(absl::StrCat("warning: audit: ", what,
                      ", so none is known to be right. The next steps are audited too."));
    proofs_left_ = kProofSteps;
  }
}

void Auditor::NoteMiss(std::string_view why) {
  if (++misses_ == kMostMisses) TurnOff(why);
}

void Auditor::TurnOff(std::string_view why) {
  Tell(absl::StrCat("warning: the audit is off, since ", why, "."));
  percent_ = 0;
  FreeCopy();
}

void Auditor::FreeCopy() {
  copied_heading_.reset();
  copy_.Free();
}

std::string Auditor::Steps() const {
  if (audit_->first_step == step()) return absl::StrCat("step ", step());
  return absl::StrCat("steps ", audit_->first_step, " to ", step());
}

void Auditor::Tell(const std::string& text) const {
  if (group_.leads()) Say(text);
}

}  // namespace relight
