#include <cmath>
#include <random>
#include <set>

#include "gtest/gtest.h"
#include "runtime/audit/choice.h"

namespace relight {
namespace {

TEST(AuditChoice, SamplesTheShareThatIsAskedForAtEveryPhaseOfAPeriod) {
  for (const double percent : {0.0, 0.5, 3.0, 33.3, 70.0, 100.0}) {
    int sampled = 0;
    std::set<int64_t> phases;
    for (int64_t step = 0; step < 100'000; ++step) {
      if (!IsSampled(step, percent)) continue;
      ++sampled;
      phases.insert(step % 8);
    }
    EXPECT_NEAR(sampled, percent * 1000, 1) << percent;
    EXPECT_EQ(phases.size(), percent == 0 ? 0U : 8U) << percent;
  }
}

TEST(AuditChoice, ANoisyFallingLossHasNoJumpButASpikeOrANan) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same noise each time.
  std::normal_distribution<double> noise(0, 0.1);
  LossJumps jumps(0);
  std::set<int> found;
  for (int step = 0; step < 10'000; ++step) {
    double loss = 2 + 8 * std::exp(-step / 50.0) + noise(random);
    if (step == 70 || step == 90) loss += 6;
    if (step == 500) loss = NAN;
    if (step >= 5000) loss += 20;  // Only its first step is a jump.
    if (jumps.Add("train/Loss", loss)) found.insert(step);
    EXPECT_FALSE(jumps.Add("accuracy", loss));
  }
  EXPECT_EQ(found, std::set<int>({70, 90, 500, 5000}));
}

}  // namespace
}  // namespace relight
