#include "recovery/classify/pattern_set.h"

#include <atomic>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/log/absl_check.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace relight::classify {
namespace {

constexpr size_t kKeyBytes = 5;
constexpr int kBucketBits = 15;
constexpr int kBytesPerPattern = 512 << 10;  // A cap on each one's lazily built automaton.

struct Lookup {
  int set = 0;
  std::vector<int> found;
  std::vector<int> candidates;
};

std::atomic<int> sets_made = 0;

uint64_t ShiftIn(uint64_t key, char c) { return key << 8 | static_cast<uint8_t>(c | 0x20); }

size_t BucketOf(uint64_t key) {
  constexpr uint64_t kMultiplier = uint64_t{0x9e3779b97f} << (64 - 8 * kKeyBytes);
  return key * kMultiplier >> (64 - kBucketBits);  // Older bytes overflow out of the product.
}

}  // namespace

RE2::Options PatternOptions() {
  RE2::Options options(RE2::Latin1);
  options.set_case_sensitive(false);
  options.set_max_mem(kBytesPerPattern);
  options.set_log_errors(false);  // It would report each fall back to a slower engine.
  return options;
}

PatternSet::PatternSet(const std::vector<std::string_view>& patterns)
    : id_(++sets_made), filter_(kKeyBytes), first_in_bucket_(size_t{1} << kBucketBits) {
  for (const std::string_view pattern : patterns) {
    int index = 0;
    ABSL_CHECK_EQ(filter_.Add(pattern, PatternOptions(), &index), RE2::NoError) << pattern;
  }
  filter_.Compile(&literals_);
  std::vector<int> unfiltered;
  filter_.AllPotentials({}, &unfiltered);
  std::string too_short;
  for (const int index : unfiltered) absl::StrAppend(&too_short, "\n", patterns[index]);
  ABSL_CHECK(too_short.empty()) << "these need a longer literal:" << too_short;

  for (const std::string& literal : literals_) {
    uint64_t key = 0;
    for (size_t i = 0; i < kKeyBytes; ++i) key = ShiftIn(key, literal[i]);
    uint16_t& first = first_in_bucket_[BucketOf(key)];
    next_in_bucket_.push_back(first);
    first = next_in_bucket_.size();
  }
}

std::vector<int> PatternSet::Candidates(std::string_view line) const {
  std::vector<int> found;
  const uint16_t* const buckets = first_in_bucket_.data();
  uint64_t key = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    key = ShiftIn(key, line[i]);
    int entry = buckets[BucketOf(key)];
    if (entry == 0 || i + 1 < kKeyBytes) continue;
    const std::string_view rest = line.substr(i + 1 - kKeyBytes);
    for (; entry != 0; entry = next_in_bucket_[entry - 1]) {
      const std::string& literal = literals_[entry - 1];
      if (literal.size() <= rest.size() &&
          ((literal.back() ^ rest[literal.size() - 1]) & ~0x20) == 0 &&
          absl::StartsWithIgnoreCase(rest, literal) && !absl::c_linear_search(found, entry - 1)) {
        found.push_back(entry - 1);
      }
    }
  }
  if (found.empty()) return {};
  // Asking RE2 costs more than the scan, and a log's next line mostly has the same literals.
  thread_local Lookup last;
  if (last.set != id_ || last.found != found) {
    filter_.AllPotentials(found, &last.candidates);
    last.set = id_;
    last.found = std::move(found);
  }
  return last.candidates;
}

}  // namespace relight::classify
