#include "recovery/supervisor/judge.h"

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/message.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr size_t kMaxTextBytes = 1000;
constexpr absl::Duration kOldestCredibleReport = absl::Minutes(1);

std::string OneLine(std::string_view text) {
  return ValidUtf8(Printable(text.substr(0, kMaxTextBytes)));
}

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

Verdict FromExit(const Worker& worker, const std::optional<std::string>& hang) {
  const LogClassifier& output = worker.output();
  const Exit exit = worker.Outcome().value_or(Exit{128 + SIGKILL, SIGKILL, ""});
  const int signal = FatalSignal(exit);
  if (!exit.start_error.empty()) return Plain(pb::USER_ERROR, exit.start_error);
  if ((hang || signal == SIGKILL) && output.SawStickyError()) return output.ExplainFailure();
  if (hang) return Plain(pb::HANG, *hang);
  const bool hidden = signal == 0 && worker.Vanished();
  if (signal == SIGKILL || (hidden && worker.tree().OomKillerFired())) {
    return worker.tree().OomKillerFired()
               ? Plain(pb::HOST_OOM, "the kernel's out-of-memory killer ended it")
               : Plain(pb::KILLED, "it was killed by SIGKILL");
  }
  const bool failed_first = worker.FirstFailure().has_value();
  if (IsCrash(signal) || hidden) {
    // Frameworks abort over errors that they have just printed.
    Verdict verdict = output.Explain();
    if (verdict.kind != pb::NO_FAILURE && verdict.kind != pb::USER_ERROR &&
        verdict.kind != pb::CRASH && !(failed_first && verdict.kind == pb::COMMUNICATION)) {
      return verdict;
    }
    if (failed_first) return Plain(pb::CRASH, "it crashed or was killed");
    if (hidden) {
      return Plain(pb::CRASH,
                   absl::StrCat("the trainer crashed or was killed behind a wrapper, which ",
                                exit.Describe()));
    }
    return Plain(pb::CRASH, absl::StrCat("it was killed by ", SignalName(signal)));
  }
  Verdict verdict = output.ExplainFailure();
  // The first to fail of all the ranks has lost no peer. Those words are the others'.
  if (verdict.kind == pb::COMMUNICATION && failed_first && !worker.SpansMachines() &&
      !IsTimeout(verdict.evidence)) {
    verdict = Plain(pb::USER_ERROR, "");
  }
  if (verdict.evidence.empty()) verdict.evidence = absl::StrCat("it ", exit.Describe());
  return verdict;
}

}  // namespace

int FatalSignal(const Exit& exit) {
  if (exit.signal != 0) return exit.signal;
  const int signal = exit.code - 128;
  return signal == SIGKILL || IsCrash(signal) ? signal : 0;
}

pb::Fault Judge(const Worker& worker, const std::optional<std::string>& hang) {
  const int64_t now = MonotonicNanos();
  pb::Fault fault;
  fault.set_step(worker.StepsDone().value_or(-1));
  fault.set_seen_monotonic_ns(worker.exit() ? worker.exit_ns() : now);
  const std::optional<RankFailure> failure = worker.FirstFailure();
  if (failure && !failure->connection->connected())
    fault.set_seen_monotonic_ns(failure->connection->closed_ns());
  if (const std::optional<pb::Fault>& told = worker.session().fault) {
    const bool known = pb::FailureKind_IsValid(told->kind()) && told->kind() != pb::NO_FAILURE;
    fault.set_kind(known ? told->kind() : pb::CRASH);
    fault.set_error(OneLine(told->error()));
    fault.set_scope(OneLine(told->scope()));
    fault.set_noticed_by(OneLine(told->noticed_by()));
    fault.set_advice(OneLine(told->advice()));
    if (fault.step() >= 0 && told->step() >= 0 && told->step() - 1 <= worker.progress().host_step) {
      fault.set_step(told->step());
    }
    const int64_t seen = told->seen_monotonic_ns();
    if (seen > 0 && seen <= now && Since(seen) < kOldestCredibleReport) {
      fault.set_seen_monotonic_ns(seen);
    }
  } else {
    const Verdict verdict = FromExit(worker, hang);
    fault.set_kind(verdict.kind);
    fault.set_error(OneLine(absl::StripPrefix(verdict.evidence, "relight: ")));
    fault.set_advice(verdict.advice);
    fault.set_scope(OneLine(ActiveScopes(worker.progress())));
  }
  if (failure && fault.kind() != pb::COMMUNICATION)
    fault.set_rank(failure->connection->session().rank);
  if (fault.advice().empty()) fault.set_advice(std::string(AdviceFor(fault.kind())));
  return fault;
}

}  // namespace relight
