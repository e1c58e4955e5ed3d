#include "recovery/classify/line_match.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "recovery/classify/pattern_set.h"

namespace relight::classify {
namespace {

constexpr size_t kEvidenceBytes = 400;
constexpr size_t kBytesBeforeMatch = 200;

// The cues, then the signatures.
const PatternSet& Patterns() {
  static const PatternSet* const kPatterns = [] {
    std::vector<std::string_view> patterns;
    patterns.reserve(kCueCount + Signatures().size());
    for (int cue = 0; cue < kCueCount; ++cue) patterns.push_back(CuePattern(static_cast<Cue>(cue)));
    for (const Signature& signature : Signatures()) patterns.push_back(signature.pattern);
    return new PatternSet(patterns);
  }();
  return *kPatterns;
}

}  // namespace

std::vector<int> LineMatch::Candidates(std::string_view line) {
  return Patterns().Candidates(line);
}

LineMatch::LineMatch(std::string_view line, std::vector<int> candidates)
    : line_(absl::StripTrailingAsciiWhitespace(line)), candidates_(std::move(candidates)) {
  cues_.fill(std::string_view::npos);
  for (const int pattern : candidates_) {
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
  const RE2& expression = Patterns()[pattern];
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
