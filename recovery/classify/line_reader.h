// Says what one line of output means, given the few before it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"

namespace relight::classify {

// One for each stream, whose lines it must see in order. Not thread-safe.
class LineReader {
 public:
  // Tells `findings` what `line` shows, if anything.
  void Read(std::string_view line, Findings& findings);

 private:
  // What is known of the exception that the stream is about to print.
  enum class NextException { kChained, kIgnored };

  void ReadMatch(const LineMatch& match, Findings& findings);
  // Looks for a signature that begins in `unfinished_` and ends in `line`.
  void ReadContinuation(std::string_view line, Findings& findings);
  void ReadProgress(std::string_view line, Findings& findings);
  // `clue` as the traceback around it changes its meaning.
  std::optional<Clue> InContext(Clue clue, bool is_exception);

  uint64_t number_ = 0;
  uint64_t source_line_ = 0;  // The one behind a traceback's last frame.
  uint64_t shared_memory_until_ = 0;
  NextException next_exception_ = NextException::kChained;
  uint64_t next_exception_until_ = 0;  // The last line that it holds for.
  std::string unfinished_;  // The end of the last line, if that was an error with no known cause.
  std::string last_step_;
};

}  // namespace relight::classify
