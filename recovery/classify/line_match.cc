#include "recovery/classify/line_match.h"

#include <algorithm>
#include <deque>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/log/absl_check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "re2/set.h"

namespace relight::classify {
namespace {

constexpr size_t kEvidenceBytes = 400;
constexpr size_t kBytesBeforeMatch = 200;

RE2::Options SetOptions() {
  RE2::Options options = PatternOptions();
  options.set_max_mem(8 << 20);
  return options;
}

// The cues, then the signatures. The set says which may match, and each one alone says where.
struct Patterns {
  Patterns() {
    for (int cue = 0; cue < kCueCount; ++cue) Add(CuePattern(static_cast<Cue>(cue)));
    for (const Signature& signature : Signatures()) Add(signature.pattern);
    ABSL_CHECK(set.Compile());
  }

  void Add(std::string_view pattern) {
    each.emplace_back(pattern, PatternOptions());
    if (each.size() <= kQualifierCount) return;
    // The set cannot know where a line's prefixes end, or its text within JSON: it gets no anchors.
    static const LazyRE2 kAnchor = {R"((^|[^\[\\])[$^])"};
    std::string unanchored(pattern);
    RE2::GlobalReplace(&unanchored, *kAnchor, R"(\1)");
    ABSL_CHECK_GE(set.Add(unanchored, nullptr), 0) << pattern;
  }

  RE2::Set set{SetOptions(), RE2::UNANCHORED};
  std::deque<RE2> each;
};

const Patterns& AllPatterns() {
  static const Patterns* const kPatterns = new Patterns;
  return *kPatterns;
}

std::string_view WithoutRightBorder(std::string_view line) {
  do {
    line = absl::StripTrailingAsciiWhitespace(line);
  } while (absl::ConsumeSuffix(&line, "│"));
  return line;
}

}  // namespace

LineMatch::LineMatch(std::string_view line) : line_(WithoutRightBorder(line)) {
  const RE2::Set& set = AllPatterns().set;
  if (set.Match(line_, nullptr)) set.Match(line_, &candidates_);  // Asking which ones allocates.
  absl::c_sort(candidates_);
  std::fill(cues_.begin() + kQualifierCount, cues_.end(), std::string_view::npos);
  for (int& pattern : candidates_) {
    pattern += kQualifierCount;
    if (pattern < kCueCount) cues_[pattern].reset();
  }
}

std::string_view LineMatch::body() const {
  if (!body_) body_ = WithoutPrefixes(line_);
  return *body_;
}

size_t LineMatch::PositionOf(Cue cue) const {
  if (!cues_[cue]) {
    const std::optional<std::string_view> match = Find(cue);
    cues_[cue] = match ? match->data() - line_.data() : std::string_view::npos;
  }
  return *cues_[cue];
}

std::optional<std::string_view> LineMatch::Find(int pattern) const {
  const RE2& expression = AllPatterns().each[pattern];
  std::string_view match;
  if (expression.Match(line_, 0, line_.size(), RE2::UNANCHORED, &match, 1)) return match;
  if (absl::StrContains(expression.pattern(), '^') && body().size() < line_.size() &&
      expression.Match(body(), 0, body().size(), RE2::ANCHOR_START, &match, 1)) {
    return match;
  }
  return std::nullopt;
}

std::string LineMatch::Excerpt(size_t position) const {
  const auto boundary = [&](size_t at) {  // Of a UTF-8 character.
    for (int i = 0; i < 3 && at < line_.size() && (line_[at] & 0xc0) == 0x80; ++i) ++at;
    return at;
  };
  const bool fits = line_.size() <= kEvidenceBytes || position <= kBytesBeforeMatch;
  const size_t begin = fits ? 0 : boundary(position - kBytesBeforeMatch);
  return std::string(
      absl::StripAsciiWhitespace(line_.substr(begin, boundary(begin + kEvidenceBytes) - begin)));
}

bool LineMatch::WasSurvived(size_t position) const {
  if (Has(kUncaught) && PositionOf(kWarning) > PositionOf(kUncaught)) return false;
  if (GoesOn()) return true;
  if (Has(kSerious)) return false;
  return PositionOf(kWarning) <= position || (PositionOf(kInfo) <= position && !Has(kException));
}

std::optional<Clue> LineMatch::FindClue(size_t seam) const {
  if (Has(kSource) || Has(kFrame)) return std::nullopt;
  for (const int pattern : candidates_) {
    if (pattern < kCueCount) continue;
    const std::optional<std::string_view> match = Find(pattern);
    if (!match) continue;
    const size_t begin = match->data() - line_.data();
    const size_t end = begin + match->size();
    if (seam != 0 && (begin >= seam || end <= seam)) continue;
    if (PositionOf(kHint) < end) continue;

    const Signature signature = Signatures()[pattern - kCueCount];
    if (signature.kind == pb::NO_FAILURE) return std::nullopt;
    Clue clue{signature.kind, signature.rank, Excerpt(begin), signature.advice};
    clue.passing = signature.passing;
    if (clue.IsNetworkError() && (Has(kRefused) || Has(kBug))) continue;
    clue.uncaught = Has(kException) || clue.rank >= Rank::kFatal ||
                    (clue.rank > Rank::kMention && clue.rank <= Rank::kFailure);
    if (clue.IsSticky()) return clue;  // Even as a warning: nothing survives these.
    if (Has(kHarmless)) return std::nullopt;
    if (!WasSurvived(end - 1)) return clue;
    if (clue.kind != pb::ENVIRONMENT && clue.kind != pb::DEVICE_OOM) return std::nullopt;
    clue.rank = Rank::kSuspect;
    return clue;
  }
  return std::nullopt;
}

}  // namespace relight::classify
