// Judges attempts that never ran: any mix of what a worker could do, say or overwrite.
#include "recovery/policy/judge.h"

#include <csignal>
#include <random>

#include "proto/json.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

using Ended = pb::Event::Ended;
using Leaving = pb::FromWorker::Leaving;

constexpr int64_t kNow = 1'000'000'000'000;
constexpr int kRounds = 30'000;

class Judging : public ::testing::Test {
 protected:
  bool OneIn(int count) { return random_() % count == 0; }
  template <typename T>
  T OneOf(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }
  int64_t WildNumber() { return OneOf<int64_t>({-7, 0, 1, 20, 21, 300, kNow + 5, kNow * 1000}); }
  std::string WildText() {
    return OneOf<std::string>({"", "lost", "a\nb\x1b[2J\xff", "timed out"});
  }
  pb::FailureKind SomeKind() {
    return static_cast<pb::FailureKind>(1 + random_() % pb::USER_ERROR);
  }

  TrainerReport SomeReport() {
    TrainerReport report;
    if (!OneIn(3)) report.restored.emplace().set_finished(OneIn(5));
    report.finished = report.restored && (report.restored->finished() || OneIn(3));
    if (OneIn(4)) {
      report.fault.emplace().set_kind(OneIn(5) ? static_cast<pb::FailureKind>(OneOf({0, 99}))
                                               : SomeKind());
      report.fault->set_step(WildNumber());
      report.fault->set_seen_monotonic_ns(WildNumber());
      report.fault->set_error(WildText());
    }
    if (OneIn(5)) report.refusal.emplace().set_exit_code(OneOf({-1, 0, 65, 78, 256}));
    if (OneIn(4)) {
      report.leaving.emplace().set_reason(
          OneOf({Leaving::STOPPED, Leaving::NOT_REPRODUCED, Leaving::NEEDS_COLD_START,
                 Leaving::NEEDS_OTHER_SEED}));
    }
    return report;
  }

  AttemptOutcome SomeOutcome() {
    AttemptOutcome outcome;
    outcome.uses_library = !OneIn(4);
    if (outcome.uses_library) outcome.report = SomeReport();
    outcome.diagnostic = OneIn(6);
    outcome.from_standby = outcome.uses_library && !outcome.diagnostic && OneIn(6);
    outcome.launch_signal = OneIn(4) ? OneOf({SIGKILL, SIGSEGV, SIGTERM, SIGPIPE}) : 0;
    const int code =
        outcome.launch_signal != 0 ? 128 + outcome.launch_signal : OneOf({0, 0, 1, 137, 139});
    if (!outcome.report.fault || !OneIn(5)) outcome.exit = Exit{code, outcome.launch_signal, ""};
    if (outcome.uses_library && OneIn(2)) outcome.trainer_exit_code = OneOf({0, 0, 3});
    if (code != 0 && OneIn(5)) outcome.hang = "no output";
    outcome.timed_out = outcome.diagnostic && OneIn(4);
    outcome.oom_killer_fired = OneIn(8);
    outcome.ended_ns = kNow - 1;
    outcome.behind_wrapper = outcome.uses_library && OneIn(3);
    outcome.vanished = outcome.behind_wrapper && OneIn(3);
    outcome.has_ranks = outcome.uses_library && OneIn(4);
    if (outcome.has_ranks && OneIn(2)) outcome.failed_rank = 2;
    if (outcome.report.restored) outcome.steps_done = 20;
    outcome.host_step = 20;
    outcome.total_steps = OneOf({0, 20, 50});
    outcome.printed_sticky_error = OneIn(6);
    outcome.explained_as_failure = {SomeKind(), WildText(), ""};
    if (OneIn(2)) outcome.explained = outcome.explained_as_failure;
    return outcome;
  }

  std::mt19937_64 random_{Seed()};
};

TEST_F(Judging, OnlyAWholeAndFaultlessAttemptFinishesARun) {
  int finished = 0;
  for (int round = 0; round < kRounds; ++round) {
    const AttemptOutcome outcome = SomeOutcome();
    const Judgment judgment = Judge(outcome, OneIn(4), OneIn(8), {});
    if (judgment.kind == Judgment::kEnded) {
      ASSERT_TRUE(judgment.result.exit_code >= 0 && judgment.result.exit_code < 256) << round;
      ASSERT_EQ(judgment.result.state == Ended::FAILED, judgment.result.exit_code != 0) << round;
    }
    if (judgment.kind != Judgment::kScriptEnded &&
        (judgment.kind != Judgment::kEnded || judgment.result.state != Ended::FINISHED))
      continue;
    ++finished;
    const TrainerReport& report = outcome.report;
    ASSERT_TRUE(outcome.exit && outcome.exit->code == 0) << round;
    ASSERT_FALSE(report.fault || report.leaving || outcome.vanished) << round;
    if (!report.restored || report.finished) continue;
    ASSERT_GE(*outcome.steps_done, outcome.total_steps) << round;
    ASSERT_EQ(outcome.trainer_exit_code.value_or(0), 0) << round;
    ASSERT_FALSE(outcome.diagnostic) << round;
  }
  EXPECT_GT(finished, 0);
}

TEST_F(Judging, AForkEarnsAFreeRestartOnlyBeforeProgressAndWithNoFault) {
  int free = 0;
  for (int round = 0; round < kRounds; ++round) {
    AttemptOutcome outcome = SomeOutcome();
    outcome.progressed = OneIn(2);
    const Judgment::Kind as_new = Judge(outcome, false, false, {}).kind;
    outcome.forked = true;
    const Judgment::Kind as_fork = Judge(outcome, false, false, {}).kind;
    if (as_fork == as_new) continue;
    ++free;
    ASSERT_EQ(as_fork, Judgment::kStartAgain) << round;
    ASSERT_TRUE(MayComeFromFork(outcome)) << round;  // Which ends the forks, so there is one.
    ASSERT_FALSE(outcome.progressed || outcome.report.fault || outcome.report.finished) << round;
  }
  EXPECT_GT(free, 0);
}

TEST(Judge, ACppExceptionIsTheUsersErrorOnlyAtStartUp) {
  AttemptOutcome outcome;
  outcome.exit = Exit{128 + SIGABRT, SIGABRT, ""};
  outcome.explained = outcome.explained_as_failure = {pb::CRASH, "what():  no such file", ""};
  for (const bool uses_library : {false, true}) {
    outcome.uses_library = uses_library;
    EXPECT_EQ(FaultOf(outcome, kNow).kind(), pb::USER_ERROR);
  }
  outcome.steps_done = 20;
  EXPECT_EQ(FaultOf(outcome, kNow).kind(), pb::CRASH);
  outcome.steps_done.reset();
  outcome.explained.evidence = "double free or corruption";
  EXPECT_EQ(FaultOf(outcome, kNow).kind(), pb::CRASH);
}

TEST(Judge, ABusyGpuIsNoRefusal) {
  AttemptOutcome outcome;
  outcome.uses_library = true;
  outcome.exit = Exit{70, 0, ""};
  outcome.report.refusal.emplace().set_exit_code(70);
  EXPECT_EQ(Judge(outcome, false, false, {}).kind, Judgment::kEnded);
  outcome.explained_as_failure = {pb::ENVIRONMENT, "CUDA error 46", "", /*passing=*/true};
  EXPECT_EQ(Judge(outcome, false, false, {}).kind, Judgment::kFailed);
  EXPECT_TRUE(MayPass(outcome));
}

TEST_F(Judging, NothingIsStartedAfterAStop) {
  for (int round = 0; round < kRounds; ++round) {
    const AttemptOutcome outcome = SomeOutcome();
    const bool worker_got_it = outcome.launch_signal == SIGTERM && !outcome.report.fault;
    const Judgment judgment = Judge(outcome, /*stop_requested=*/!worker_got_it, OneIn(8), {});
    ASSERT_EQ(judgment.stop_signal, worker_got_it ? SIGTERM : 0) << round;
    ASSERT_TRUE(judgment.kind == Judgment::kStopped ||
                (judgment.kind == Judgment::kEnded && outcome.report.finished))
        << round;
  }
}

TEST_F(Judging, AReportedFaultReachesThePolicy) {
  for (int round = 0; round < kRounds; ++round) {
    const AttemptOutcome outcome = SomeOutcome();
    if (!outcome.report.fault || !outcome.report.restored || outcome.report.leaving) continue;
    ASSERT_EQ(Judge(outcome, false, OneIn(2), {}).kind, Judgment::kFailed) << round;
  }
}

TEST_F(Judging, NoWorkerIsStartedAgainForEverWithoutThePolicy) {
  FreeRestarts free_restarts;
  int in_a_row = 0;
  int most = 0;
  for (int round = 0; round < kRounds; ++round) {
    AttemptOutcome outcome;
    outcome.exit = Exit{kExitStopped, 0, ""};
    outcome.report.leaving.emplace().set_reason(
        OneOf({Leaving::STOPPED, Leaving::NEEDS_COLD_START, Leaving::NEEDS_OTHER_SEED}));
    const Judgment judgment = Judge(outcome, false, false, free_restarts);
    free_restarts = judgment.free_restarts;
    in_a_row = judgment.kind == Judgment::kStartAgain ? in_a_row + 1 : 0;
    most = std::max(most, in_a_row);
  }
  EXPECT_EQ(most, 3);  // For its seed, from the beginning, and for the seed that it then needs.
}

TEST_F(Judging, AFaultIsInRangeWhateverTheWorkerSent) {
  for (int round = 0; round < kRounds; ++round) {
    const AttemptOutcome outcome = SomeOutcome();
    const pb::Fault fault = FaultOf(outcome, kNow);
    ASSERT_TRUE(pb::FailureKind_IsValid(fault.kind()) && fault.kind() != pb::NO_FAILURE) << round;
    ASSERT_TRUE(fault.step() >= -1 && fault.step() <= outcome.host_step + 1) << round;
    ASSERT_TRUE(fault.seen_monotonic_ns() > 0 && fault.seen_monotonic_ns() <= kNow) << round;
    ASSERT_EQ(fault.error(), ValidUtf8(fault.error())) << round;
    ASSERT_EQ(fault.error().find_first_of("\n\x1b"), std::string::npos) << round;
    ASSERT_FALSE(fault.advice().empty()) << round;
    ASSERT_EQ(fault.has_rank(), outcome.failed_rank && fault.kind() != pb::COMMUNICATION) << round;
    if (outcome.hang && !outcome.report.fault && !outcome.printed_sticky_error) {
      ASSERT_EQ(fault.kind(), pb::HANG) << round;
    }
  }
}

TEST_F(Judging, TheFirstRankToReportAFaultOfItsOwnIsBlamedAndNeverAHealthyOne) {
  for (int round = 0; round < kRounds; ++round) {
    std::vector<TrainerReport> reports(2 + random_() % 4);
    std::vector<RankState> ranks;
    std::optional<int64_t> first_ns;
    for (TrainerReport& report : reports) {
      report = SomeReport();
      ranks.push_back({report, OneIn(2) ? std::optional(WildNumber()) : std::nullopt,
                       OneIn(3) ? WildNumber() : 0,
                       OneIn(3) ? std::optional(OneOf({0, 1})) : std::nullopt, OneIn(4)});
      if (!report.fault || report.fault->kind() == pb::COMMUNICATION) continue;
      first_ns = std::min(first_ns.value_or(INT64_MAX), report.fault->seen_monotonic_ns());
    }
    const std::optional<RankFailure> failure = FirstFailure(ranks, kNow);
    ASSERT_TRUE(failure || !first_ns) << round;
    if (!failure) continue;
    const RankState& blamed = ranks.at(failure->index);
    ASSERT_TRUE(blamed.report.fault || blamed.report.leaving || blamed.closed_ns ||
                blamed.left_ns != 0)
        << round;
    if (!first_ns) continue;
    ASSERT_TRUE(blamed.report.fault && blamed.report.fault->kind() != pb::COMMUNICATION) << round;
    ASSERT_EQ(blamed.report.fault->seen_monotonic_ns(), *first_ns) << round;
  }
}

}  // namespace
}  // namespace relight::test
