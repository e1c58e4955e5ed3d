#include "runtime/run/metrics.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "checkpoint/format/entries.h"

namespace relight {
namespace {

// A validation's metric comes later than the training loss, so other names prove nothing at once.
constexpr int64_t kPatienceNs = 300'000'000'000;
constexpr size_t kMostOthers = 10;
constexpr int kMostEnds = 32;

std::string LettersAndDigits(std::string_view name) {
  std::string kept;
  for (const char c : name) {
    if (!absl::ascii_ispunct(c) && !absl::ascii_isspace(c)) kept += absl::ascii_tolower(c);
  }
  return kept;
}

}  // namespace

Metrics::Metrics(const pb::Options& options, const pb::State& restored, bool warns,
                 pb::State& heading)
    : options_(options),
      followed_(options.keep_best().substr(0, options.keep_best().rfind(':'))),
      heading_(heading),
      expects_(warns && !followed_.empty()) {
  GoBackTo(restored);
  *heading.mutable_kept() = restored.kept();
  if (!restored.finished()) return;
  // Lets retention delete that final state. One that has dropped off the list is set aside instead.
  auto& ends = *heading.mutable_kept()->mutable_continued_ends();
  if (ends.size() == kMostEnds) ends.erase(ends.begin());
  ends.Add(restored.taken_unix_ms());
}

void Metrics::GoBackTo(const pb::State& restored) {
  Clear();
  *heading_.mutable_best_metrics() = restored.best_metrics();
  // A value that no kept state has, as after a change from min to max, is none to beat.
  if (restored.has_kept() && !restored.kept().best().contains(options_.keep_best())) {
    heading_.mutable_best_metrics()->erase(followed_);
  }
}

void Metrics::Record(const std::string& name, double value) {
  (*heading_.mutable_metrics())[name] = value;
  if (name == followed_ && !name.empty()) {
    expects_ = false;
    if (std::isnan(value)) return;
    const auto [best, first] = heading_.mutable_best_metrics()->insert({name, value});
    const bool lower_is_better = absl::EndsWith(options_.keep_best(), ":min");
    if (!first && !(lower_is_better ? value < best->second : value > best->second)) return;
    best->second = value;
    is_best_ = true;
  } else if (IsMissing()) {
    const bool similar = LettersAndDigits(name) == LettersAndDigits(followed_);
    if (similar || others_.size() < kMostOthers) others_.insert(Quoted(name));
    if (similar && !warned_) WarnIfMissing();
  }
}

void Metrics::Clear() {
  heading_.clear_metrics();
  is_best_ = false;
}

void Metrics::NoteWhatIsKept() {
  pb::Kept& kept = *heading_.mutable_kept();
  if (const int64_t every = options_.keep_every(); every > 0) {
    (*kept.mutable_multiples())[every] = heading_.id().step();
  }
  if (is_best_) (*kept.mutable_best())[options_.keep_best()] = heading_.id();
}

void Metrics::WarnIfLate(int64_t now_ns) {
  if (warned_ || !IsMissing()) return;
  if (!first_boundary_ns_) first_boundary_ns_ = now_ns;
  if (now_ns - *first_boundary_ns_ > kPatienceNs) WarnIfMissing();
}

void Metrics::WarnIfMissing() {
  if (!IsMissing()) return;
  warned_ = true;
  Say("warning: --keep-best follows ", Quoted(followed_),
      ", which the trainer has not reported so far, so no checkpoint is kept as the best. It has "
      "reported ",
      others_.empty() ? "no metric" : absl::StrJoin(others_, ", "), ".");
}

}  // namespace relight
