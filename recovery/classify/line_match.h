// Tries the signatures and cues on one line.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recovery/classify/cues.h"
#include "recovery/classify/findings.h"

namespace relight::classify {

// One pass over the line finds the patterns that may match, which in a healthy run's output are
// hardly any. Not thread-safe.
class LineMatch {
 public:
  // `line` must outlive it.
  explicit LineMatch(std::string_view line);

  bool IsPlain() const { return candidates_.empty(); }
  bool Has(Cue cue) const { return PositionOf(cue) != std::string_view::npos; }
  // Whether the program says that it goes on, rather than advising the user to.
  bool GoesOn() const {
    return Has(kRetry) && PositionOf(kRetry) < PositionOf(kHint) && !Has(kHarmless);
  }
  std::string_view line() const { return line_; }
  std::string_view body() const;  // Without prefixes.

  // The line, or of a long one the part around `position`.
  std::string Excerpt(size_t position) const;

  // The first signature that the cues let stand, among those that match across `seam` if it is
  // given.
  std::optional<Clue> FindClue(size_t seam = 0) const;

 private:
  // The part of the line that a pattern matches.
  std::optional<std::string_view> Find(int pattern) const;
  size_t PositionOf(Cue cue) const;
  bool WasSurvived(size_t position) const;

  std::string_view line_;
  std::vector<int> candidates_;
  // Worked out when first asked for, which on most lines is never.
  mutable std::optional<std::string_view> body_;
  mutable std::array<std::optional<size_t>, kCueCount> cues_;
};

}  // namespace relight::classify
