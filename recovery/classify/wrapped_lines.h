// Finds signatures that a terminal or a formatter has spread over several lines.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"

namespace relight::classify {

// Nothing marks a wrapped line, so a line is joined to the next wherever it may be one: if it is as
// wide as the widest so far, or part of an error's message. One for each stream. For each
// line, call Join and then Keep.
class WrappedLines {
 public:
  struct Joined {
    std::optional<Clue> clue;     // One that begins before `line` and ends in it.
    int lines = 0;                // How many before `line` it was joined to.
    bool ends_a_warning = false;  // `line` is surely the rest of one.
  };
  Joined Join(const LineMatch& line) const;

  enum class Role { kOther, kSource, kError };
  void Keep(const LineMatch& line, Role role);

 private:
  // Lines that begin alike are records of one format.
  bool IsNextRecord(const LineMatch& line) const;

  // The text so far, with nothing and with a space at the line ends. Empty if it has surely ended.
  std::array<std::string, 2> text_;
  int lines_ = 0;            // In that text.
  bool may_be_cut_ = false;  // The last line is long enough for that.
  int full_lines_ = 0;       // Of the greatest width, in a row.
  int message_lines_ = 0;    // How many more may belong to the error.
  size_t width_ = 0;
  uint32_t last_start_ = 0;
};

}  // namespace relight::classify
