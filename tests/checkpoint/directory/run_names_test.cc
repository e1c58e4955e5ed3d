#include "checkpoint/directory/run_names.h"

#include "gtest/gtest.h"

namespace relight {
namespace {

const absl::Time kNow =
    absl::FromCivil(absl::CivilSecond(2031, 3, 14, 15, 9, 26), absl::UTCTimeZone());

TEST(RunNames, ThoseMadeFromTheTimeAreTheSameInEachLaunch) {
  for (const char* format : {"runs/%s", "%Y%m%d-%H%M%S/fold1", "out/%Y-%m-%d/%H-%M-%S", "%m%d_%H%M",
                             "%b%d_%H-%M-%S_host", "%d.%m.%Y", "%H%M%S", "%Y-%m-%d %H:%M:%E6S"}) {
    const auto name = [&](absl::Duration ago) {
      return absl::FormatTime(format, kNow - ago, absl::UTCTimeZone());
    };
    EXPECT_TRUE(NamesSameRun(name(absl::Hours(100)), name(absl::Minutes(2)), kNow)) << format;
  }
}

TEST(RunNames, OtherNumbersTellRunsApart) {
  EXPECT_FALSE(NamesSameRun("fold1", "fold2", kNow));
  EXPECT_FALSE(NamesSameRun("20310314-1400/fold1", "20310314-1509/fold2", kNow));
  EXPECT_FALSE(NamesSameRun("bs32_20310314", "bs64_20310314", kNow));
  EXPECT_FALSE(NamesSameRun("20310314_1", "20310314_2", kNow));
  EXPECT_FALSE(NamesSameRun("day-2024-01-01", "day-2024-01-02", kNow));
  EXPECT_FALSE(NamesSameRun("lr0.000125", "lr0.000375", kNow));
  EXPECT_FALSE(NamesSameRun("lr0.00015", "lr0.00025", kNow - absl::Hours(14)));
  EXPECT_FALSE(NamesSameRun("steps100000", "steps150000", kNow));
}

}  // namespace
}  // namespace relight
