// Weighs what a log has shown so far.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recovery/classify/signatures.h"

namespace relight::classify {

// A line that matched a signature.
struct Clue {
  pb::FailureKind kind = pb::NO_FAILURE;
  Rank rank = Rank::kSuspect;
  std::string evidence;  // Bytes of any sort.
  std::string_view advice;
  bool uncaught = false;  // It was printed the way that a program's last words are.
  bool passing = false;   // As in Signature.

  bool IsNetworkError() const { return passing && kind == pb::STORAGE; }
  bool IsSticky() const {
    return rank >= Rank::kFatal && rank <= Rank::kHardware && kind != pb::ENVIRONMENT;
  }
};

// Keeps one clue for each kind and rank. A clue that training went on after was survived, and gives
// way to any later failure. It is not forgotten at once: buffered output and other ranks also put
// steps behind a fatal error. Not thread-safe.
class Findings {
 public:
  void Add(Clue clue);
  // The last `lines` before this one were only the start of a line, which `clue` is about.
  void TakeBack(uint64_t lines, const Clue& clue);
  void CountLine() { ++now_.lines; }
  void CountStep() { ++now_.steps; }
  // The program says that it caught the last error.
  void NoteRetry();
  // It says that training is over.
  void NoteFinished();
  // A supervisor's verdict replaces all that led to it.
  void AddReport(Clue report);
  // A new attempt begins.
  void NoteRestart();

  // Whether steps could still change the verdict. Most lines need not be searched for them.
  bool WatchesProgress() const;
  bool HasStickyError() const;
  // With `failed`, a mere mention of an error will do. Without, the kind may be NO_FAILURE.
  std::optional<Clue> RootCause(bool failed) const;

 private:
  struct Time {
    uint64_t lines = 0;
    uint64_t steps = 0;
  };
  struct Finding {
    Clue clue;
    uint64_t first_line = 0;
    Time last;
    bool retried = false;
  };

  bool Survived(const Finding& finding) const;
  bool Forgotten(const Finding& finding) const;
  const Finding* Best(bool survived) const;

  Time now_;
  Time last_clue_;
  std::vector<Finding> findings_;
  std::optional<Clue> recovered_;  // The last failure that a restart followed.
};

}  // namespace relight::classify
