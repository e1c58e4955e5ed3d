// Plays a trainer with 43.5 GB of state against the budget, on a clock of its own.
#include "runtime/tiers/pacing.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/tiers/updates.h"

namespace relight {
namespace {

struct Machine {
  pb::Tier tier;
  double step_seconds;
  double scan_seconds = 0.01;
  double copy_seconds = 0.87;
  double write_seconds = 43.5;
  bool epochs_are_steps = false;
};

struct Played {
  double worst_share = 0;  // At any moment after the first half minute.
  int steps = 0;
  int records = 0;
  int snapshots = 0;
  int checkpoints = 0;
};

pb::Options OnePercent() {
  pb::Options options;
  options.set_overhead_percent(1);
  return options;
}

Played Play(const Machine& machine, double seconds, const pb::ToWorker::Plan& plan = {}) {
  Pacing pacing(OnePercent(), plan, 0);
  const double window = machine.epochs_are_steps ? 0 : 0.9 * machine.step_seconds;
  pacing.measures.link_rate = 43.5e9 / machine.copy_seconds;
  pacing.NoteRecord(0, 3 * machine.scan_seconds);
  pacing.NoteRecord(0, machine.scan_seconds);
  pacing.measures.before_update = window;
  Pacing::Boundary at;
  at.size = {162, 43'500'000'000};
  at.tier = machine.tier;
  at.update_is_coming = at.follows_update = at.can_record = true;
  at.step_follows = !machine.epochs_are_steps;
  at.update_seconds = machine.step_seconds;
  Played played;
  double now = 0;
  const auto spend = [&](double held) {
    pacing.budget.Spend(held);
    now += held;
  };
  while (now < seconds) {
    now += machine.step_seconds;
    at.step = ++played.steps;
    at.now_ns = now * 1e9;
    pacing.budget.AtBoundary(at.now_ns, {});
    const bool checkpoint = at.now_ns - at.last_checkpoint_ns > 60e9 && pacing.AllowsCheckpoint(at);
    const bool snapshot = machine.tier == pb::HOST && (checkpoint || pacing.SnapshotIsDue(at));
    if (pacing.RecordIsDue(at)) {
      ++played.records;
      spend(machine.scan_seconds);
    }
    if (snapshot) {
      ++played.snapshots;
      const double held = 2 * machine.scan_seconds + std::max(machine.copy_seconds - window, 0.0);
      pacing.interval.Taken(at.step, at.now_ns);
      pacing.interval.Measured({at.step, static_cast<uint64_t>(at.now_ns), held});
      spend(held);
    }
    if (checkpoint) {
      ++played.checkpoints;
      at.last_checkpoint_ns = at.now_ns;
      if (machine.tier == pb::DISK) spend(pacing.measures.write.emplace(machine.write_seconds));
    }
    if (now > 30) played.worst_share = std::max(played.worst_share, pacing.budget.spent() / now);
  }
  return played;
}

TEST(Pacing, ALongCopyIsPaidForInAdvance) {
  const Played played = Play({pb::HOST, 0.22}, 3600);
  EXPECT_LE(played.worst_share, 0.01);
  EXPECT_EQ(played.records, 0);
  EXPECT_GT(played.snapshots, 30);
  EXPECT_GT(played.checkpoints, 25);
}

TEST(Pacing, LongStepsEachGetARecordAndStillLeaveRoomForCheckpoints) {
  const Played played = Play({pb::HOST, 1.3}, 3600);
  EXPECT_LE(played.worst_share, 0.01);
  EXPECT_EQ(played.records, played.steps);
  EXPECT_GT(played.checkpoints, 40);
}

TEST(Pacing, HostSnapshotsArePreferredWhereEachStepCanHaveOne) {
  const Played played = Play({pb::HOST, 5}, 3600);
  EXPECT_LE(played.worst_share, 0.01);
  EXPECT_LT(played.records, 10);
  EXPECT_GT(played.snapshots, played.steps - 10);
}

TEST(Pacing, RecordsDoNotKeepCheckpointsFromComing) {
  for (const double scan_seconds : {0.01, 0.015}) {
    const Played played = Play({pb::DISK, 1.3, scan_seconds}, 86'400);
    EXPECT_LE(played.worst_share, 0.012) << scan_seconds;
    EXPECT_GE(played.checkpoints, 10) << scan_seconds;
    EXPECT_GT(played.records, played.steps / 3) << scan_seconds;
  }
}

TEST(Pacing, EpochsThatAreStepsGetSnapshots) {
  Machine machine{pb::HOST, 30};
  machine.epochs_are_steps = true;
  const Played played = Play(machine, 3600);
  EXPECT_LE(played.worst_share, 0.01);
  EXPECT_GT(played.snapshots, 25);
}

TEST(Pacing, ALargeDebtDoesNotEndAllProtection) {
  pb::ToWorker::Plan plan;
  plan.set_credit_ns(-14'000'000'000);
  Machine machine{pb::HOST, 1.3};
  EXPECT_GT(Play(machine, 60, plan).snapshots, 5);
}

TEST(Pacing, CreditOutlivesAnAttempt) {
  EXPECT_EQ(Play({pb::HOST, 0.22}, 50).snapshots, 0);
  pb::ToWorker::Plan plan;
  plan.set_credit_ns(475'000'000);
  EXPECT_EQ(Play({pb::HOST, 0.22}, 50, plan).snapshots, 1);
}

TEST(Budget, OneStallIsNotOwedForDays) {
  Budget budget(0.01, 0);
  budget.AtBoundary(0, {});
  budget.Spend(3600);
  budget.AtBoundary(301e9, {});
  EXPECT_GT(budget.credit(), 0);
  EXPECT_EQ(budget.spent(), 3600);
}

TEST(Budget, CountsHowMuchTheBackgroundThreadHasSlowedTheSteps) {
  Budget budget(0.01, 0);
  int64_t now_ns = 0;
  const auto steps = [&](int count, double seconds, Budget::Background background) {
    while (count-- > 0) budget.AtBoundary(now_ns += seconds * 1e9, background);
  };
  steps(20, 0.1, {});
  steps(10, 0.1, {true, 2});
  EXPECT_NEAR(budget.spent(), 0, 1e-6);
  steps(10, 0.13, {true, 3});
  EXPECT_NEAR(budget.spent(), 0.3, 1e-6);
  EXPECT_TRUE(budget.background_is_felt());
  steps(1, 0.1, {false, 3});
  steps(1, 60, {false, 13});
  EXPECT_NEAR(budget.spent(), 0.3, 1e-6) << "a validation is not its doing";
}

TEST(Updates, AreExpectedThroughAnAccumulationAndNotForEver) {
  Updates updates(0);
  EXPECT_FALSE(updates.IsComing(3));
  updates.Note(8, 0);
  EXPECT_TRUE(updates.Precedes(8));
  EXPECT_FALSE(updates.Precedes(9));
  EXPECT_TRUE(updates.IsComing(15));
  EXPECT_FALSE(updates.IsComing(25));
}

}  // namespace
}  // namespace relight
