#include "recovery/policy/judge.h"

#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/message.h"
#include "proto/json.h"

namespace relight {
namespace {

using Ended = pb::Event::Ended;
using Leaving = pb::FromWorker::Leaving;

constexpr size_t kMaxTextBytes = 1000;
constexpr absl::Duration kScriptStartUp = absl::Minutes(1);
constexpr absl::Duration kOldestCredibleReport = absl::Minutes(1);

bool IsCrash(int signal) {
  return signal == SIGSEGV || signal == SIGABRT || signal == SIGBUS || signal == SIGILL ||
         signal == SIGFPE || signal == SIGTRAP || signal == SIGSYS;
}

Verdict Plain(pb::FailureKind kind, std::string evidence) {
  return {kind, std::move(evidence), ""};
}

bool IsTimeout(std::string_view evidence) {
  return absl::StrContainsIgnoreCase(evidence, "timeout") ||
         absl::StrContainsIgnoreCase(evidence, "timed out");
}

// The signal that ended a command, also if a shell passed it on as 128 plus its number; or 0.
int FatalSignal(const Exit& exit) {
  if (exit.signal != 0) return exit.signal;
  const int signal = exit.code - 128;
  return signal == SIGKILL || IsCrash(signal) ? signal : 0;
}

Verdict FromExitAndOutput(const AttemptOutcome& outcome) {
  const Exit exit = outcome.exit.value_or(Exit{128 + SIGKILL, SIGKILL, ""});
  const int signal = FatalSignal(exit);
  if (!exit.start_error.empty()) return Plain(pb::USER_ERROR, exit.start_error);
  if ((outcome.hang || signal == SIGKILL) && outcome.printed_sticky_error) {
    return outcome.explained_as_failure;
  }
  if (outcome.hang) return Plain(pb::HANG, *outcome.hang);
  const bool hidden = signal == 0 && outcome.vanished;
  if ((signal == SIGKILL || hidden) && outcome.oom_killer_fired) {
    return Plain(pb::HOST_OOM, "the kernel's out-of-memory killer ended it");
  }
  if (signal == SIGKILL) return Plain(pb::KILLED, "it was killed by SIGKILL");
  const bool failed_first = outcome.failed_rank.has_value();
  if (IsCrash(signal) || hidden) {
    // Frameworks abort over errors that they have just printed.
    const pb::FailureKind printed = outcome.explained.kind;
    if (printed != pb::NO_FAILURE && printed != pb::USER_ERROR && printed != pb::CRASH &&
        !(failed_first && printed == pb::COMMUNICATION)) {
      return outcome.explained;
    }
    if (failed_first) return Plain(pb::CRASH, "it crashed or was killed");
    return Plain(pb::CRASH, hidden ? "the trainer crashed or was killed behind a wrapper, which " +
                                         exit.Describe()
                                   : "it was killed by " + SignalName(signal));
  }
  Verdict verdict = outcome.explained_as_failure;
  // The first to fail of all the ranks has lost no peer. Those words are the others'.
  if (verdict.kind == pb::COMMUNICATION && failed_first && !outcome.spans_machines &&
      !IsTimeout(verdict.evidence)) {
    verdict = Plain(pb::USER_ERROR, "");
  }
  if (verdict.evidence.empty()) verdict.evidence = absl::StrCat("it ", exit.Describe());
  return verdict;
}

bool FailedAtStartUp(const AttemptOutcome& outcome) {
  if (outcome.progressed) return false;
  return outcome.uses_library ? outcome.steps_done.value_or(0) == 0
                              : outcome.lifetime <= kScriptStartUp;
}

bool IsCppException(std::string_view evidence) {
  return absl::StrContains(evidence, "what():") ||
         absl::StrContains(evidence, "terminate called after throwing");
}

Verdict FromExit(const AttemptOutcome& outcome) {
  Verdict verdict = FromExitAndOutput(outcome);
  // It ends in SIGABRT, but is what a traceback is to Python.
  if (verdict.kind == pb::CRASH && FailedAtStartUp(outcome) &&
      IsCppException(outcome.explained.evidence)) {
    return Plain(pb::USER_ERROR, outcome.explained.evidence);
  }
  return verdict;
}

bool Left(const AttemptOutcome& outcome, Leaving::Reason reason) {
  return outcome.report.leaving && outcome.report.leaving->reason() == reason;
}

bool ExitedWell(const AttemptOutcome& outcome) {
  const TrainerReport& report = outcome.report;
  const bool hidden_refusal = outcome.behind_wrapper && report.refusal && !report.restored;
  return outcome.exit && outcome.exit->code == 0 && !report.fault && !report.leaving &&
         !outcome.vanished && !hidden_refusal;
}

bool Refused(const AttemptOutcome& outcome) {
  if (!outcome.report.refusal || outcome.report.fault || outcome.hang) return false;
  const Verdict& printed = outcome.explained_as_failure;
  if (printed.passing && printed.kind == pb::ENVIRONMENT) return false;  // The GPU was busy.
  if (!outcome.report.restored) return !outcome.from_standby;
  // A trainer may have caught the error, and crashed much later.
  return outcome.exit && FatalSignal(*outcome.exit) == 0 &&
         !(outcome.has_ranks && outcome.vanished);
}

// A worker with no slot writes its last state itself, so no flush will find that it is missing.
bool CouldNotSave(const AttemptOutcome& outcome) {
  return Refused(outcome) && !outcome.report.leaving &&
         outcome.report.refusal->exit_code() == kExitCouldNotSave;
}

RunResult RefusalOf(const TrainerReport& report) {
  const int code = report.refusal->exit_code();
  return {Ended::FAILED, code > 0 && code < 256 ? code : 1, report.refusal->message()};
}

// For a command that has exited 0, as a pipe to `tee` does whatever became of the trainer.
RunResult EndOfTrainer(const AttemptOutcome& outcome) {
  const std::optional<int64_t> done = outcome.steps_done;
  const int code = outcome.trainer_exit_code.value_or(0);
  if (outcome.report.finished || !done || (code == 0 && *done >= outcome.total_steps)) {
    return RunResult::Finished();
  }
  return {code == 0 ? Ended::STOPPED : Ended::FAILED, code,
          absl::StrCat("the trainer exited ", code, " in mid-training, at step ", *done,
                       ". The same command continues the run.")};
}

}  // namespace

std::string OneLine(std::string_view text) {
  return ValidUtf8(Printable(text.substr(0, kMaxTextBytes)));
}

bool MayComeFromFork(const AttemptOutcome& outcome) {
  const TrainerReport& report = outcome.report;
  if (!outcome.forked || outcome.progressed || report.finished || report.fault || report.leaving ||
      ExitedWell(outcome) || (!outcome.uses_library && outcome.lifetime > kScriptStartUp)) {
    return false;
  }
  const pb::FailureKind kind = FromExit(outcome).kind;
  return Refused(outcome) || kind == pb::USER_ERROR || kind == pb::ENVIRONMENT;
}

Judgment Judge(const AttemptOutcome& outcome, bool stop_requested, bool only_diagnoses,
               FreeRestarts free_restarts) {
  const TrainerReport& report = outcome.report;
  const int stop_signal =
      IsStopSignal(outcome.launch_signal) && !report.fault ? outcome.launch_signal : 0;
  const auto judged = [&](Judgment::Kind kind, std::string_view note = "") {
    return Judgment{kind, RunResult::Finished(), stop_signal, note, free_restarts};
  };
  const auto ended = [&](RunResult result) {
    return Judgment{Judgment::kEnded, std::move(result), stop_signal, "", free_restarts};
  };

  const bool exited_well = ExitedWell(outcome);
  if (stop_requested || stop_signal != 0) {
    // A script that exits 0 after a signal has saved, not finished.
    if (exited_well && report.finished) return ended(RunResult::Finished());
    return CouldNotSave(outcome) ? ended(RefusalOf(report)) : judged(Judgment::kStopped);
  }
  const bool met_no_fault = exited_well || Left(outcome, Leaving::NOT_REPRODUCED);
  if (only_diagnoses && met_no_fault) {
    return ended({Ended::STOPPED, 0, "the diagnostic run ended without a fault"});
  }
  // A diagnostic rerun that ran to the end has committed nothing.
  if (exited_well && !(outcome.diagnostic && report.restored && !report.restored->finished())) {
    return outcome.uses_library ? ended(EndOfTrainer(outcome)) : judged(Judgment::kScriptEnded);
  }
  if (MayComeFromFork(outcome)) {
    return judged(Judgment::kStartAgain,
                  "that worker had its imports done ahead; trying a new one");
  }
  if (!exited_well && Refused(outcome)) return ended(RefusalOf(report));

  // Whatever kept a standby from resuming, a new process may manage.
  if (outcome.from_standby && !report.restored) {
    return judged(Judgment::kStartAgain, "the standby could not take over; starting a new worker");
  }
  if (Left(outcome, Leaving::NEEDS_RECHECK)) return judged(Judgment::kStartAgain);
  const bool needs_seed = Left(outcome, Leaving::NEEDS_OTHER_SEED);
  if (!std::exchange(free_restarts.for_seed, needs_seed) && needs_seed) {
    return judged(Judgment::kStartAgain, "starting the program again, with this run's seed");
  }
  const bool found_damage = Left(outcome, Leaving::FOUND_DAMAGE);
  if (!std::exchange(free_restarts.for_damage, found_damage) && found_damage) {
    return judged(Judgment::kStartAgain, "the newest state could not be restored; starting again");
  }
  // The worker discarded its damaged snapshots, so retry once.
  const bool needs_cold_start = Left(outcome, Leaving::NEEDS_COLD_START);
  if (!std::exchange(free_restarts.for_cold_start, needs_cold_start) && needs_cold_start) {
    return judged(Judgment::kStartAgain);
  }

  if (outcome.exit && !outcome.exit->start_error.empty()) {
    return ended({Ended::FAILED, outcome.exit->code, outcome.exit->start_error});
  }
  if (outcome.diagnostic && !report.fault && (outcome.timed_out || met_no_fault)) {
    return judged(Judgment::kNotReproduced,
                  outcome.timed_out ? "the diagnostic rerun reached its time limit without a fault"
                                    : "the fault did not come back in the diagnostic rerun");
  }
  return judged(Judgment::kFailed);
}

bool MayPass(const AttemptOutcome& outcome) {
  return !outcome.report.fault && FromExit(outcome).passing;
}

pb::Fault FaultOf(const AttemptOutcome& outcome, int64_t now_ns) {
  pb::Fault fault;
  fault.set_step(outcome.steps_done.value_or(-1));
  fault.set_seen_monotonic_ns(outcome.ended_ns);
  if (const std::optional<pb::Fault>& told = outcome.report.fault) {
    const bool known = pb::FailureKind_IsValid(told->kind()) && told->kind() != pb::NO_FAILURE;
    fault.set_kind(known ? told->kind() : pb::CRASH);
    fault.set_error(OneLine(told->error()));
    fault.set_scope(OneLine(told->scope()));
    fault.set_noticed_by(OneLine(told->noticed_by()));
    fault.set_advice(OneLine(told->advice()));
    if (fault.step() >= 0 && told->step() >= 0 && told->step() - 1 <= outcome.host_step) {
      fault.set_step(told->step());
    }
    const int64_t seen = told->seen_monotonic_ns();
    if (seen > 0 && seen <= now_ns && absl::Nanoseconds(now_ns - seen) < kOldestCredibleReport) {
      fault.set_seen_monotonic_ns(seen);
    }
  } else {
    const Verdict verdict = FromExit(outcome);
    fault.set_kind(verdict.kind);
    fault.set_error(OneLine(absl::StripPrefix(verdict.evidence, "relight: ")));
    fault.set_advice(verdict.advice);
    fault.set_scope(OneLine(outcome.scopes));
  }
  if (outcome.failed_rank && fault.kind() != pb::COMMUNICATION)
    fault.set_rank(*outcome.failed_rank);
  if (fault.advice().empty()) fault.set_advice(std::string(AdviceFor(fault.kind())));
  return fault;
}

}  // namespace relight
