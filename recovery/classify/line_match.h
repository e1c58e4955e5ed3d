// Tries the signatures and cues on one line.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "recovery/classify/cues.h"
#include "recovery/classify/findings.h"

namespace relight::classify {

class LineMatch {
 public:
  // Empty for nearly all of a healthy run's output, and fast.
  static std::vector<int> Candidates(std::string_view line);

  // `line` must outlive it.
  LineMatch(std::string_view line, std::vector<int> candidates);

  bool Has(Cue cue) const { return cues_[cue] != std::string_view::npos; }
  std::string_view body() const { return body_; }

  // The first signature that the cues let stand, among those whose match reaches past `min_end`.
  std::optional<Clue> FindClue(size_t min_end = 0) const;

 private:
  // The part of the line that a pattern matches.
  std::optional<std::string_view> Find(int pattern) const;
  bool WasSurvived(size_t position) const;

  std::string_view line_;
  std::string_view body_;
  std::vector<int> candidates_;
  std::array<size_t, kCueCount> cues_;  // Their positions.
};

}  // namespace relight::classify
