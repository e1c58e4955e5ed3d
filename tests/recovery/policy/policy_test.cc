#include "recovery/policy/policy.h"

#include <random>
#include <vector>

#include "recovery/policy/hang.h"
#include "recovery/policy/messages.h"
#include "tests/support/testing.h"

namespace relight {
namespace {

using Actions = std::vector<Decision::Action>;

// The answers to a failure that follows progress and then keeps coming back.
Actions Answers(pb::FailureKind kind, const PolicyLimits& limits = {}) {
  Actions actions;
  Failure failure;
  failure.kind = kind;
  failure.progressed = true;
  failure.step_can_be_skipped = true;
  for (Decision decision = Decide(limits, {}, failure);;
       decision = Decide(limits, decision.state, failure)) {
    actions.push_back(decision.action);
    if (decision.ends_run() || decision.action == Decision::kSkipStep) return actions;
    failure.progressed = false;
    failure.diagnostic = decision.action == Decision::kDiagnose;
  }
}

Failure RandomFailure(std::mt19937_64& random, Decision::Action previous) {
  Failure failure;
  failure.diagnostic = previous == Decision::kDiagnose;
  const int least = failure.diagnostic ? pb::NO_FAILURE : pb::CONTEXT_FAULT;
  failure.kind = static_cast<pb::FailureKind>(
      std::uniform_int_distribution<int>(least, pb::USER_ERROR)(random));
  failure.step_can_be_skipped = random() % 2 == 0;
  failure.suspect_checkpoint = random() % 2 == 0;
  failure.gpu_is_bad = failure.kind == pb::HARDWARE && random() % 4 == 0;
  failure.passing =
      (failure.kind == pb::STORAGE || failure.kind == pb::ENVIRONMENT) && random() % 2 == 0;
  return failure;
}

TEST(Policy, StopsWhenAFaultReturnsWithoutProgress) {
  for (const auto kind : {pb::CONTEXT_FAULT, pb::LIBRARY_FAILURE, pb::COMMUNICATION, pb::HANG,
                          pb::CRASH, pb::KILLED, pb::NON_FINITE, pb::HARDWARE}) {
    EXPECT_EQ(Answers(kind), (Actions{Decision::kRestart, Decision::kRestartFromOlder,
                                      Decision::kDiagnose, Decision::kGiveUp}))
        << kind;
  }
}

TEST(Policy, GivesTheOtherKindsTheirOwnAnswers) {
  EXPECT_EQ(Answers(pb::DEVICE_ASSERT), (Actions{Decision::kDiagnose, Decision::kGiveUp}));
  EXPECT_EQ(Answers(pb::DEVICE_OOM), (Actions{Decision::kRestart, Decision::kGiveUp}));
  EXPECT_EQ(Answers(pb::HOST_OOM), (Actions{Decision::kRestart, Decision::kGiveUp}));
  EXPECT_EQ(Answers(pb::STORAGE), (Actions{Decision::kRestart, Decision::kRestart,
                                           Decision::kRestart, Decision::kGiveUp}));
  EXPECT_EQ(Answers(pb::ENVIRONMENT), Actions{Decision::kBadEnvironment});
  EXPECT_EQ(Answers(pb::USER_ERROR), Actions{Decision::kPassOn});
}

TEST(Policy, WaitsForAnErrorToPassOnlyAfterProgress) {
  for (const auto kind : {pb::STORAGE, pb::ENVIRONMENT}) {
    Failure failure;
    failure.kind = kind;
    failure.passing = true;
    EXPECT_TRUE(Decide({}, {}, failure).ends_run());
    Decision decision;
    failure.progressed = true;
    for (int i = 0; i < 100; ++i) {
      decision = Decide({}, decision.state, failure);
      ASSERT_EQ(decision.action, Decision::kRestart);
      ASSERT_EQ(decision.delay, absl::Seconds(2));
    }
    failure.progressed = false;
    for (const int seconds : {6, 20}) {
      decision = Decide({}, decision.state, failure);
      EXPECT_EQ(decision.delay, absl::Seconds(seconds));
    }
    EXPECT_TRUE(Decide({}, decision.state, failure).ends_run());
    failure.had_state = true;
    EXPECT_EQ(Decide({}, {}, failure).action, Decision::kRestart);
  }
}

TEST(Policy, KeepsToTheUsersLimits) {
  EXPECT_EQ(Answers(pb::CRASH, {false, std::nullopt, 0}), Actions{Decision::kPassOn});
  EXPECT_EQ(Answers(pb::CRASH, {true, 0, 0}), Actions{Decision::kOutOfRestarts});
  EXPECT_EQ(Answers(pb::CRASH, {true, 1, 0}),
            (Actions{Decision::kRestart, Decision::kOutOfRestarts}));
  EXPECT_EQ(Answers(pb::DEVICE_ASSERT, {true, std::nullopt, 1}),
            (Actions{Decision::kDiagnose, Decision::kSkipStep}));
  EXPECT_EQ(Answers(pb::COMMUNICATION, {true, std::nullopt, 1}).back(), Decision::kGiveUp);
}

TEST(Policy, KeepsToWhatAJobOfSeveralRanksCanDo) {
  PolicyLimits alone;
  alone.peers_can_rejoin = false;
  EXPECT_EQ(Answers(pb::CRASH, alone), Actions{Decision::kNoPeers});
  EXPECT_EQ(Answers(pb::USER_ERROR, alone), Actions{Decision::kPassOn});
  PolicyLimits spread;
  spread.may_diagnose = false;
  EXPECT_EQ(Answers(pb::CRASH, spread),
            (Actions{Decision::kRestart, Decision::kRestartFromOlder, Decision::kGiveUp}));
  EXPECT_EQ(Answers(pb::DEVICE_ASSERT, spread), Actions{Decision::kGiveUp});
}

TEST(Policy, ARunThatMakesProgressRestartsAtOnceForEver) {
  Failure failure;
  failure.kind = pb::CONTEXT_FAULT;
  failure.progressed = true;
  Decision decision;
  for (int i = 0; i < 10'000; ++i) {
    decision = Decide({}, decision.state, failure);
    ASSERT_EQ(decision.action, Decision::kRestart);
    ASSERT_EQ(decision.delay, absl::ZeroDuration());
  }
}

TEST(Policy, BacksOffWithoutProgress) {
  Failure failure;
  failure.kind = pb::CRASH;
  const Decision first = Decide({}, {}, failure);
  const Decision second = Decide({}, first.state, failure);
  EXPECT_GT(second.delay, first.delay);
  EXPECT_GT(Decide({}, second.state, failure).delay, second.delay);
}

TEST(Policy, DoubtfulProgressBacksOffAndEnds) {
  Failure failure;
  failure.kind = pb::CONTEXT_FAULT;
  failure.progressed = failure.doubtful = true;
  Decision decision = Decide({}, {}, failure);
  for (int doubts = 1; doubts < kMostDoubts; ++doubts) {
    const Decision next = Decide({}, decision.state, failure);
    EXPECT_EQ(next.action, Decision::kRestart);
    EXPECT_GT(next.delay, decision.delay);
    decision = next;
  }
  EXPECT_EQ(Decide({}, decision.state, failure).action, Decision::kRestartFromOlder);
  failure.doubtful = false;
  EXPECT_EQ(Decide({}, decision.state, failure).delay, absl::ZeroDuration());
}

TEST(Policy, AStorageFailureAllowsAnotherFallBack) {
  Failure torn;
  torn.kind = pb::USER_ERROR;
  torn.suspect_checkpoint = true;
  Failure disk_full;
  disk_full.kind = pb::STORAGE;
  const Decision again = Decide({}, {}, torn);
  EXPECT_EQ(again.action, Decision::kRestart);
  const PolicyState fell_back = Decide({}, again.state, torn).state;
  EXPECT_EQ(Decide({}, fell_back, torn).action, Decision::kPassOn);
  EXPECT_EQ(Decide({}, Decide({}, fell_back, disk_full).state, torn).action,
            Decision::kRestartFromOlder);
}

TEST(Policy, NoRandomHistoryRestartsForEverWithoutProgress) {
  std::mt19937_64 random(test::Seed());
  int longest_streak = 0;
  for (int history = 0; history < 100'000; ++history) {
    PolicyLimits limits;
    limits.skips_left = static_cast<int>(random() % 3);
    if (random() % 4 == 0) limits.max_restarts = random() % 12;
    limits.may_diagnose = random() % 4 != 0;
    Decision decision;
    int restarts = 0;
    int streak = 0;
    int doubts = 0;
    const bool rewrites = random() % 2 == 0;
    while (true) {
      Failure failure = RandomFailure(random, decision.action);
      failure.doubtful = rewrites && random() % 16 != 0;
      failure.progressed = failure.doubtful || random() % 8 == 0;
      // Doubtful progress ends a streak only so many times, so it cannot keep a run going either.
      if (failure.progressed && !failure.doubtful) doubts = 0;
      if (failure.progressed && (!failure.doubtful || ++doubts <= kMostDoubts)) streak = 0;
      decision = Decide(limits, decision.state, failure);
      if (decision.ends_run()) break;
      ASSERT_LE(++restarts, limits.max_restarts.value_or(1000));
      ASSERT_LE(++streak, kMostRestartsWithoutProgress);
      ASSERT_LE(decision.delay, absl::Minutes(1));
      ASSERT_FALSE(failure.gpu_is_bad);
      ASSERT_TRUE(limits.may_diagnose || decision.action != Decision::kDiagnose);
      longest_streak = std::max(longest_streak, streak);
      if (decision.action == Decision::kSkipStep) {
        ASSERT_GE(--limits.skips_left, 0);
        streak = 0;
      }
    }
  }
  EXPECT_GE(longest_streak, 6);
}

TEST(HangLimits, AreLearnedFromTheLongestGap) {
  EXPECT_EQ(LimitsFor({Pace::kInStep, 100, absl::Milliseconds(50)}, {}).quiet, absl::Seconds(30));
  EXPECT_EQ(LimitsFor({Pace::kInStep, 100, absl::Minutes(2)}, {}).quiet, absl::Minutes(20));
}

TEST(HangLimits, SpareCompilationValidationAndSuspendedWork) {
  const absl::Duration gap = absl::Milliseconds(50);
  EXPECT_GE(LimitsFor({Pace::kInStep, 0, gap}, {}).busy, absl::Hours(1));
  EXPECT_EQ(LimitsFor({Pace::kElsewhere, 100, gap}, {}).busy, absl::InfiniteDuration());
  EXPECT_GE(LimitsFor({Pace::kElsewhere, 100, gap}, absl::Seconds(1)).quiet, absl::Minutes(10));
  EXPECT_EQ(LimitsFor({Pace::kInStep, 100, gap, true}, absl::Seconds(1)).quiet,
            absl::InfiniteDuration());
}

TEST(HangLimits, YieldToTheUsersTimeout) {
  const Pace pace{Pace::kInStep, 100, absl::Hours(1)};
  EXPECT_EQ(LimitsFor(pace, absl::Seconds(2)).busy, absl::Seconds(2));
  EXPECT_EQ(LimitsFor(pace, absl::ZeroDuration()).quiet, absl::InfiniteDuration());
}

TEST(Messages, ARescueIsNotCalledASnapshot) {
  pb::Event::Restored restored;
  restored.set_tier(pb::DEVICE);
  EXPECT_EQ(DescribeRestore(restored, "run"), "resumed at step 0 from the device snapshot");
  restored.set_rescued(true);
  EXPECT_EQ(DescribeRestore(restored, "run"),
            "resumed at step 0 from the dead worker's own GPU memory");
}

TEST(Messages, SayWhyABusyGpuIsNotWaitedFor) {
  Failure busy;
  busy.kind = pb::ENVIRONMENT;
  busy.passing = true;
  EXPECT_CONTAINS(DescribeEnd(Decide({}, {}, busy), {}, 1), "only once the run has made progress");
  EXPECT_CONTAINS(DescribeEnd(Decide({false, std::nullopt}, {}, busy), {}, 1), "starts over");
  busy.passing = false;
  EXPECT_CONTAINS(DescribeEnd(Decide({}, {}, busy), {}, 1), "no restart can mend");
}

TEST(Patience, GrowsWhileAHangComesBackAndEndsOnceTheRunIsPastIt) {
  Patience patience;
  patience.NoteFailure(/*hung=*/true, /*progressed=*/true, 20);
  EXPECT_EQ(patience.factor(), 1);
  patience.NoteFailure(true, false, 20);
  patience.NoteFailure(true, false, 20);
  patience.NoteStepsDone(20);
  EXPECT_EQ(patience.factor(), 16);
  patience.NoteStepsDone(21);
  EXPECT_EQ(patience.factor(), 1);
  patience.NoteFailure(true, false, 300);
  patience.NoteFailure(false, true, 5);  // In the program's next run.
  EXPECT_EQ(patience.factor(), 1);
}

}  // namespace
}  // namespace relight
