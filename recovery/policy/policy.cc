#include "recovery/policy/policy.h"

#include <algorithm>
#include <array>
#include <utility>

namespace relight {
namespace {

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(250);
constexpr std::array<absl::Duration, 3> kStorageWaits = {absl::Seconds(2), absl::Seconds(6),
                                                         absl::Seconds(20)};

// Whether one step's data or code could be the cause.
bool MayBelongToAStep(pb::FailureKind kind) {
  return kind == pb::CONTEXT_FAULT || kind == pb::LIBRARY_FAILURE || kind == pb::HANG ||
         kind == pb::CRASH || kind == pb::KILLED || kind == pb::NON_FINITE ||
         kind == pb::DEVICE_ASSERT || kind == pb::BAD_STEP;
}

PolicyState Cleared(const PolicyState& state) {
  return PolicyState{state.restarts, state.doubts, state.has_progressed};
}

// Before any progress, an error that could pass is more likely a wrong address or setting.
bool IsWaitedOut(const Failure& failure, const PolicyState& state) {
  return failure.passing ? state.has_progressed || failure.had_state : failure.kind == pb::STORAGE;
}

Decision::Action AfterDiagnostic(const PolicyLimits& limits, const Failure& failure) {
  if (failure.kind == pb::NO_FAILURE) return Decision::kRestart;
  const bool skip =
      limits.skips_left > 0 && failure.step_can_be_skipped && MayBelongToAStep(failure.kind);
  return skip ? Decision::kSkipStep : Decision::kGiveUp;
}

Decision::Action AfterFault(pb::FailureKind kind, PolicyState& state) {
  if (state.diagnosed) return Decision::kGiveUp;
  ++state.faults;
  if (kind == pb::DEVICE_ASSERT || state.faults > 2) return Decision::kDiagnose;
  return state.faults == 1 ? Decision::kRestart : Decision::kRestartFromOlder;
}

Decision::Action Choose(const PolicyLimits& limits, const Failure& failure, PolicyState& state) {
  if (failure.gpu_is_bad) return Decision::kBadGpu;
  // Whatever ends a diagnostic rerun, the fault that led to it is what the user must hear of.
  if (failure.diagnostic && (!failure.progressed || failure.kind == pb::NO_FAILURE)) {
    return AfterDiagnostic(limits, failure);
  }
  if (limits.may_restart && IsWaitedOut(failure, state) &&
      state.waits < static_cast<int>(kStorageWaits.size())) {
    ++state.waits;
    state.tried_older_checkpoint = false;  // It may have cut another one short.
    return Decision::kRestart;
  }
  if (failure.kind == pb::ENVIRONMENT) return Decision::kBadEnvironment;
  if (!limits.may_restart) return Decision::kPassOn;
  switch (failure.kind) {
    case pb::USER_ERROR:
      if (!failure.suspect_checkpoint) return Decision::kPassOn;
      // An error that passes by itself must not cost the newest checkpoint.
      if (!std::exchange(state.tried_same_checkpoint, true)) return Decision::kRestart;
      return std::exchange(state.tried_older_checkpoint, true) ? Decision::kPassOn
                                                               : Decision::kRestartFromOlder;
    case pb::BAD_STEP:
      if (!failure.was_rejected_before && ++state.bad_steps <= 2)
        return Decision::kRestartFromOlder;
      return limits.skips_left > 0 && failure.step_can_be_skipped ? Decision::kSkipStep
                                                                  : Decision::kGiveUp;
    case pb::DEVICE_OOM:
    case pb::HOST_OOM:
      return ++state.out_of_memory == 1 ? Decision::kRestart : Decision::kGiveUp;
    case pb::STORAGE:
      return IsWaitedOut(failure, state) ? Decision::kGiveUp : Decision::kPassOn;
    default:
      return AfterFault(failure.kind, state);
  }
}

Decision::Action WithinLimits(Decision::Action retry, const PolicyLimits& limits,
                              const Failure& failure, const PolicyState& state) {
  const bool used_up = limits.max_restarts && state.restarts >= *limits.max_restarts;
  if (used_up || !limits.peers_can_rejoin) {
    if (failure.kind == pb::USER_ERROR) return Decision::kPassOn;
    return limits.peers_can_rejoin ? Decision::kOutOfRestarts : Decision::kNoPeers;
  }
  return retry == Decision::kDiagnose && !limits.may_diagnose ? Decision::kGiveUp : retry;
}

absl::Duration BackOff(const Failure& failure, const PolicyState& state) {
  if (IsWaitedOut(failure, state) && state.waits > 0) return kStorageWaits.at(state.waits - 1);
  const int failures = std::max(state.faults + state.out_of_memory + state.waits, state.doubts);
  if (failures <= 1 || failure.kind == pb::NO_FAILURE) return absl::ZeroDuration();
  return kFirstBackOff * (1 << (failures - 2));
}

}  // namespace

Decision Decide(const PolicyLimits& limits, PolicyState state, Failure failure) {
  if (failure.doubtful && state.doubts == kMostDoubts) failure.progressed = false;
  if (failure.progressed) {
    state = Cleared(state);
    state.has_progressed = true;
    state.doubts = failure.doubtful ? state.doubts + 1 : 0;
  }
  Decision decision;
  decision.before_progress = limits.may_restart && failure.passing && !IsWaitedOut(failure, state);
  decision.passing = failure.passing;
  decision.action = Choose(limits, failure, state);
  if (!decision.ends_run()) decision.action = WithinLimits(decision.action, limits, failure, state);
  if (!decision.ends_run()) {
    if (decision.action == Decision::kSkipStep) state = Cleared(state);
    state.diagnosed |= decision.action == Decision::kDiagnose;
    ++state.restarts;
    decision.delay = BackOff(failure, state);
  }
  decision.state = state;
  return decision;
}

}  // namespace relight
