#include "runtime/run/best_metric.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

// A validation's metric comes later than the training loss, so other names prove nothing at once.
constexpr int64_t kPatienceNs = 300'000'000'000;
constexpr size_t kMostOthers = 10;

std::string LettersAndDigits(std::string_view name) {
  std::string kept;
  for (const char c : name) {
    if (!absl::ascii_ispunct(c) && !absl::ascii_isspace(c)) kept += absl::ascii_tolower(c);
  }
  return kept;
}

}  // namespace

void BestMetric::Reported(const std::string& name, const pb::State& state) {
  seen_ |= name == name_;
  if (!Missing(state)) return;
  const bool similar = LettersAndDigits(name) == LettersAndDigits(name_);
  if (similar || others_.size() < kMostOthers) others_.insert(Quoted(name));
  if (similar && !warned_) Warn();
}

void BestMetric::AtBoundary(const pb::State& state, int64_t now_ns) {
  if (warned_ || !Missing(state)) return;
  if (!first_boundary_ns_) first_boundary_ns_ = now_ns;
  if (now_ns - *first_boundary_ns_ > kPatienceNs) Warn();
}

void BestMetric::Ending(const pb::State& state) {
  if (Missing(state)) Warn();
}

void BestMetric::Warn() {
  warned_ = true;
  Say("warning: --keep-best follows ", Quoted(name_),
      ", which the trainer has not reported so far, so no checkpoint is kept as the best. It has "
      "reported ",
      others_.empty() ? "no metric" : absl::StrJoin(others_, ", "), ".");
}

}  // namespace relight
