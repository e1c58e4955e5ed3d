// Dates the kills of the kernel's OOM killer, which counts them but says neither when nor whom.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace relight {

class OomKillDates {
 public:
  static constexpr absl::Duration kLookInterval = absl::Seconds(1);

  explicit OomKillDates(uint64_t count = 0) : count_(count) {}

  // A large victim takes long to give its memory back, so a kill stays recent while `is_dying()`.
  template <typename IsDying>
  void Look(uint64_t count, int64_t now_ns, const IsDying& is_dying) {
    if (count > count_ || (IsRecentAt(now_ns) && is_dying())) last_ns_ = now_ns;
    count_ = count;
  }

  // Whether a kill came so shortly before a death, or since, that it may be the cause.
  bool Explains(uint64_t count, int64_t death_ns) const {
    return count > count_ || IsRecentAt(death_ns);
  }

 private:
  bool IsRecentAt(int64_t ns) const {
    return last_ns_ && absl::Nanoseconds(ns - *last_ns_) < absl::Seconds(5);
  }

  uint64_t count_;
  std::optional<int64_t> last_ns_;
};

}  // namespace relight
