// The runtime's parts that need no process of their own.
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "base/error.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/cuda/errors.h"
#include "runtime/run/metrics.h"
#include "runtime/slots/room.h"
#include "runtime/state/tracked_state.h"
#include "runtime/tiers/interval.h"
#include "runtime/tiers/schedule.h"
#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

constexpr int64_t kSecond = 1'000'000'000;

TEST(Errors, ExactlyTheDocumentedOnesAreSticky) {
  std::vector<int> sticky;
  for (int code = -1; code < 2000; ++code) {
    if (ClassifyCudaError(code).aftermath == Aftermath::kDead) sticky.push_back(code);
  }
  EXPECT_EQ(sticky, (std::vector{226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}));
  for (const int code : {1, 2, 9, 209, 600, 701, 900}) {
    EXPECT_EQ(ClassifyCudaError(code).aftermath, Aftermath::kHealthy) << code;
  }
  for (const int code : {214, 220, 999, 722, 12345, -1}) {
    EXPECT_EQ(ClassifyCudaError(code).aftermath, Aftermath::kUnsure) << code;
  }
  EXPECT_EQ(ClassifyCudaError(710).kind, pb::DEVICE_ASSERT);
  EXPECT_EQ(ClassifyCudaError(214).kind, pb::HARDWARE);
}

TEST(Checksum, SeesEveryFlippedBitAndSwappedWord) {
  std::mt19937_64 random(Seed());
  for (std::string bytes :
       {std::string(203, '\0'), std::string(203, '\xff'), std::string(203, 'r')}) {
    if (bytes[0] == 'r') std::generate(bytes.begin(), bytes.end(), random);
    const uint64_t sum = Checksum(bytes);
    for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
      std::string changed = bytes;
      changed[bit / 8] ^= 1 << bit % 8;
      EXPECT_NE(Checksum(changed), sum) << bit;
    }
    EXPECT_EQ(Checksum(bytes.substr(0, 64)) + Checksum(bytes.substr(64), 64), sum);
  }
  EXPECT_NE(Checksum("12345678abcdefgh"), Checksum("abcdefgh12345678"));
}

TEST(Checksum, FindsExactlyTheNonFiniteNumbersInAnyLane) {
  const auto found = [](auto value, pb::DType dtype, int lane) {
    decltype(value) values[9] = {};
    values[lane] = value;
    return CopyAndScan(values, nullptr, sizeof values, NonFiniteMask(dtype)).non_finite != 0;
  };
  for (uint32_t bits = 0; bits < 1 << 16; ++bits) {
    const int lane = bits % 9;
    ASSERT_EQ(found(uint16_t(bits), pb::F16, lane), (bits >> 10 & 31) == 31);
    ASSERT_EQ(found(uint16_t(bits), pb::BF16, lane), (bits >> 7 & 255) == 255);
    ASSERT_EQ(found(uint8_t(bits), pb::F8_E4M3, lane), (bits & 127) == 127);
    ASSERT_EQ(found(uint8_t(bits), pb::F8_E5M2, lane), (bits >> 2 & 31) == 31);
    ASSERT_EQ(found(bits << 16 | 1, pb::F32, lane), (bits >> 7 & 255) == 255);
    ASSERT_EQ(found(uint64_t{bits} << 48, pb::F64, lane), (bits >> 4 & 2047) == 2047);
    ASSERT_FALSE(found(bits << 16, pb::I32, lane));
  }
}

// The share of time that snapshots take in a simulated run.
double Overhead(double step_seconds, double copy_seconds, Interval& interval) {
  double now = 1;
  double copying = 0;
  for (int64_t step = 1; step < 200'000; ++step) {
    now += step_seconds;
    if (!interval.Due(step, now * 1e9)) continue;
    interval.Taken(step, now * 1e9);
    interval.Measured({step, static_cast<uint64_t>(now * 1e9), copy_seconds});
    now += copy_seconds;
    if (step > 2) copying += copy_seconds;  // The first two find out what one costs.
  }
  return copying / now;
}

TEST(Interval, UsesMostOfItsBudgetAndNoMore) {
  for (const double copy_seconds : {0.0002, 0.001, 0.03, 0.4}) {
    for (const double step_seconds : {0.001, 0.02}) {
      Interval interval(0, 0.01, 0);
      const double overhead = Overhead(step_seconds, copy_seconds, interval);
      EXPECT_LT(overhead, 0.008) << copy_seconds << " " << step_seconds;
      EXPECT_GT(overhead, 0.0035) << copy_seconds << " " << step_seconds;
    }
  }
}

TEST(Interval, DoesNotWaitOutItsStepsWhenTheyBecomeSlow) {
  Interval interval(0, 0.01, 0);
  Overhead(0.001, 0.001, interval);
  ASSERT_GT(interval.every(), 100);
  interval.Taken(300'000, 500 * kSecond);
  EXPECT_FALSE(interval.Due(300'001, 500 * kSecond + kSecond / 10));
  EXPECT_TRUE(interval.Due(300'001, 501 * kSecond));
}

TEST(Schedule, SkipsABusyDiskButNotAStepToKeep) {
  pb::Options options;
  options.set_checkpoint_every(10);
  options.set_keep_every(100);
  Schedule schedule(options, 0, 0);
  EXPECT_EQ(schedule.At(0, 0, false), Schedule::kNone);
  EXPECT_EQ(schedule.At(10, 0, true), Schedule::kNone);
  EXPECT_EQ(schedule.At(11, 999 * kSecond, false), Schedule::kNone);
  EXPECT_EQ(schedule.At(20, 0, false), Schedule::kWhenFree);
  EXPECT_EQ(schedule.At(21, 0, false), Schedule::kWhenFree);
  schedule.Begun(0);
  EXPECT_EQ(schedule.At(100, 0, true), Schedule::kNow);
}

TEST(Schedule, SavesByTimeLessOftenOnASlowDiskAndSoonAfterAFailure) {
  Schedule schedule({}, 0, 0);
  EXPECT_EQ(schedule.At(1, 59 * kSecond, false), Schedule::kNone);
  EXPECT_EQ(schedule.At(2, 60 * kSecond, false), Schedule::kWhenFree);
  schedule.Begun(60 * kSecond);
  schedule.Ended(true, 10, 70 * kSecond);
  EXPECT_EQ(schedule.At(3, 359 * kSecond, false), Schedule::kNone);
  EXPECT_EQ(schedule.At(4, 360 * kSecond, false), Schedule::kWhenFree);
  schedule.Begun(360 * kSecond);
  schedule.Ended(false, 0, 361 * kSecond);
  EXPECT_EQ(schedule.At(5, 361 * kSecond, false), Schedule::kNone);
  EXPECT_EQ(schedule.At(6, 362 * kSecond, false), Schedule::kWhenFree);
}

TEST(Room, IsWithinTheTightestCgroupAndCountsItsFileCacheAsFree) {
  const ScratchDir root;
  WriteFile(root / "proc/meminfo", "MemTotal: 100000000 kB\nMemAvailable: 50000000 kB\n");
  EXPECT_EQ(HostRoom(root.path()), 40'000'000ULL << 10);

  WriteFile(root / "proc/self/cgroup", "0::/job/step\n");
  WriteFile(root / "sys/fs/cgroup/job/step/memory.max", "max\n");
  WriteFile(root / "sys/fs/cgroup/job/memory.max", "10000000000\n");
  WriteFile(root / "sys/fs/cgroup/job/memory.current", "9000000000\n");
  WriteFile(root / "sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 3000000000\n");
  EXPECT_EQ(HostRoom(root.path()), 3'000'000'000ULL);

  WriteFile(root / "proc/self/cgroup", "4:memory:/docker/abc\n");
  WriteFile(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "2000000000\n");
  WriteFile(root / "sys/fs/cgroup/memory/memory.usage_in_bytes", "1900000000\n");
  EXPECT_EQ(HostRoom(root.path()), 0U);
}

TEST(Tracking, RefusesWhatItCouldNotSave) {
  float data[4] = {};
  const auto refusal = [&](void* at, int32_t dtype, std::vector<int64_t> shape,
                           uint64_t bytes_left) {
    PointerInfo where;
    where.bytes_left = bytes_left;
    const absl::Status status = TrackedState().Track(
        {sizeof(relight_tensor), "w", at, dtype, 0, shape.data(), shape.size(), nullptr, nullptr},
        where);
    EXPECT_EQ(ErrorKindOf(status), ErrorKind::kMisuse);
    return std::string(status.message());
  };
  EXPECT_CONTAINS(refusal(nullptr, RELIGHT_F32, {4}, 16), "'w': its address is null");
  EXPECT_CONTAINS(refusal(data, RELIGHT_F32, {2, -2}, 16), "dimension 1 is -2");
  EXPECT_CONTAINS(refusal(data, RELIGHT_F32, {5}, 16),
                  "takes 20 bytes, but its allocation has only 16");
  EXPECT_CONTAINS(refusal(data, 99, {4}, 16), "99");
  EXPECT_CONTAINS(refusal(data, RELIGHT_F32, {INT64_MAX, INT64_MAX}, 16), "'w'");
}

TEST(Tracking, StoresTiedTensorsOnceAlsoAfterTheFirstIsUntracked) {
  float data[64] = {};
  const int64_t shape = 64;
  TrackedState tracked;
  for (const char* name : {"a", "b", "c"}) {
    ASSERT_OK(tracked.Track(
        {sizeof(relight_tensor), name, data, RELIGHT_F32, 0, &shape, 1, nullptr, nullptr}, {}));
  }
  ASSERT_OK(tracked.Untrack("a"));
  ASSERT_OK(tracked.Gather());
  EXPECT_EQ(tracked.size().host_bytes, sizeof data);
  EXPECT_EQ(tracked.changing().state.entries(1).alias_of(), "b");
  EXPECT_FALSE(tracked.Untrack("a").ok());
}

TEST(KeepBest, AnotherDirectionBeginsAnewAlsoAfterAnEpochIsReentered) {
  pb::State restored;
  (*restored.mutable_best_metrics())["accuracy"] = 0.5;
  (*restored.mutable_kept()->mutable_best())["accuracy:min"].set_step(10);
  for (const bool same : {true, false}) {
    pb::Options options;
    options.set_keep_best(same ? "accuracy:min" : "accuracy:max");
    pb::State heading;
    Metrics metrics(options, restored, /*warns=*/false, heading);
    metrics.GoBackTo(restored);
    metrics.Record("accuracy", 0.5);
    EXPECT_EQ(metrics.is_best(), !same);
  }
}

}  // namespace
}  // namespace relight::test
