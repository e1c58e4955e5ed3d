// Says what one line of output means, given the few before it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"
#include "recovery/classify/traceback.h"
#include "recovery/classify/wrapped_lines.h"

namespace relight::classify {

// One for each stream, whose lines it must see in order. Not thread-safe.
class LineReader {
 public:
  // Tells `findings` what `line` shows, if anything.
  void Read(std::string_view line, Findings& findings);

 private:
  void ReadMatch(const LineMatch& match, Findings& findings);
  void ReadProgress(std::string_view line, Findings& findings);

  uint64_t number_ = 0;
  Traceback traceback_;
  WrappedLines wrapped_;
  std::string last_step_;
};

}  // namespace relight::classify
