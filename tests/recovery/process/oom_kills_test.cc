#include "recovery/process/oom_kills.h"

#include "tests/support/testing.h"

namespace relight {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

TEST(OomKillDates, AKillExplainsOnlyADeathSoonAfterItOrOneThatItBegan) {
  for (const bool is_dying : {false, true}) {
    OomKillDates dates(7);
    EXPECT_FALSE(dates.Explains(7, 0));
    EXPECT_TRUE(dates.Explains(8, 0));
    for (int64_t second = 1; second <= 30; ++second) {
      dates.Look(8, second * kSecond, [&] { return is_dying; });
    }
    EXPECT_TRUE(dates.Explains(8, 2 * kSecond));
    EXPECT_EQ(dates.Explains(8, 31 * kSecond), is_dying);
  }
}

}  // namespace
}  // namespace relight
