// Follows Python's tracebacks, in which the same words mean other things.
#pragma once

#include <cstdint>
#include <optional>

#include "recovery/classify/findings.h"
#include "recovery/classify/line_match.h"

namespace relight::classify {

// One for each stream. It need not see plain lines, so each call gives the line's number.
class Traceback {
 public:
  // Takes the next line. Says whether that is a frame, source or a variable's value.
  bool Shows(const LineMatch& match, uint64_t number);

  // What `clue`, from the line last taken, means here.
  std::optional<Clue> Weigh(Clue clue, const LineMatch& match, uint64_t number);

 private:
  // What is known of the exception that the stream is about to print.
  enum class NextException { kChained, kIgnored };

  // Each "until" is the last line that something holds for.
  uint64_t source_line_ = 0;  // The one behind the last frame.
  uint64_t frames_until_ = 0;
  uint64_t shared_memory_until_ = 0;
  uint64_t local_pipe_until_ = 0;
  uint64_t local_wait_until_ = 0;
  uint64_t network_message_until_ = 0;
  NextException next_exception_ = NextException::kChained;
  uint64_t next_exception_until_ = 0;
  bool was_refused_ = false;  // An exception of this chain was a server's refusal.
  bool was_network_ = false;  // One was a network's error.
};

}  // namespace relight::classify
