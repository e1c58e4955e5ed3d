#include "runtime/audit/choice.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"

namespace relight {
namespace {

constexpr size_t kMostSeries = 32;
constexpr size_t kLeastChanges = 8;
constexpr size_t kMostChanges = 64;
// A jump is this many times the largest recent change, which counts as at least this share.
constexpr double kFirstBar = 3;
constexpr double kLeastChange = 0.05;
constexpr int kJumpsUntilNanIsUsual = 3;

}  // namespace

bool IsSampled(int64_t step, double percent) {
  if (percent <= 0) return false;
  const long double length = std::min(100.0L / percent, 1e15L);
  const auto first_of = [&](int64_t block) -> int64_t { return std::ceil(block * length); };
  const int64_t block = step / length;
  const uint64_t scattered = (static_cast<uint64_t>(block) + 1) * 0x9e3779b97f4a7c15 >> 11;
  const int64_t steps = std::max<int64_t>(first_of(block + 1) - first_of(block), 1);
  return step == first_of(block) + static_cast<int64_t>(scattered % steps);
}

std::optional<std::string> LossJumps::Add(const std::string& name, double value) {
  if (!absl::StrContainsIgnoreCase(name, "loss")) return std::nullopt;
  if (series_.size() == kMostSeries && series_.count(name) == 0) return std::nullopt;
  auto& [changes, last, is_high] = series_[name];
  const bool was_high = std::exchange(is_high, false);
  if (changes.size() >= kLeastChanges) {
    const double usual =
        std::max(*std::max_element(changes.begin(), changes.end()), kLeastChange * std::abs(*last));
    is_high = std::isfinite(value) ? usual > 0 && value - *last > (kFirstBar + count_) * usual
                                   : count_ < kJumpsUntilNanIsUsual;
  }
  if (is_high && !was_high) {
    return absl::StrFormat("'%s' jumped from %.4g to %.4g", name, *last, value);
  }
  // One that stays high has found a new level.
  if (!std::isfinite(value)) return std::nullopt;
  is_high = false;
  if (last) changes.push_back(std::abs(value - *last));
  if (changes.size() > kMostChanges) changes.pop_front();
  last = value;
  return std::nullopt;
}

}  // namespace relight
