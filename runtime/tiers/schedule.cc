#include "runtime/tiers/schedule.h"

#include <algorithm>
#include <utility>

namespace relight {
namespace {

constexpr double kLeastSeconds = 60;
constexpr double kSecondsPerWriteSecond = 30;  // A slow disk is busy 3% of the time.
constexpr int64_t kFirstRetryNs = 1'000'000'000;
constexpr int kMostDoublings = 6;

}  // namespace

Schedule::Schedule(const pb::Options& options, int64_t first_step, int64_t last_checkpoint_ns)
    : every_(options.checkpoint_every()),
      keep_every_(options.keep_every()),
      fixed_seconds_(options.checkpoint_seconds()),
      seconds_(fixed_seconds_ > 0 || every_ > 0 ? fixed_seconds_ : kLeastSeconds),
      last_step_(first_step),
      last_ns_(last_checkpoint_ns) {}

Schedule::Need Schedule::At(int64_t step, int64_t now_ns, bool disk_busy) {
  if (std::exchange(last_step_, step) != step) {
    if (keep_every_ > 0 && step % keep_every_ == 0) Ask(kNow);
    if (every_ > 0 && step % every_ == 0 && !disk_busy) Ask(kWhenFree);  // Else it skips its turn.
  }
  if (seconds_ > 0 && (now_ns - last_ns_) * 1e-9 >= seconds_) Ask(kWhenFree);
  if (retry_ns_ != 0 && now_ns >= retry_ns_) Ask(kWhenFree);
  return owed_ == kWhenFree && disk_busy ? kNone : owed_;
}

void Schedule::Ask(Need need) { owed_ = std::max(owed_, need); }

void Schedule::Begun(int64_t now_ns) {
  if (owed_ == kWhenFree) owed_ = kNone;
  retry_ns_ = 0;
  last_ns_ = now_ns;
}

void Schedule::Ended(bool ok, double seconds, int64_t now_ns) {
  if (!ok) {
    retry_ns_ = now_ns + (kFirstRetryNs << std::min(failures_++, kMostDoublings));
    return;
  }
  failures_ = 0;
  if (seconds_ > 0 && fixed_seconds_ == 0) {
    seconds_ = std::max(kLeastSeconds, kSecondsPerWriteSecond * seconds);
  }
}

}  // namespace relight
