// Finds the root cause of a failure in a command's output.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "proto/fault.pb.h"
#include "recovery/classify/kinds.h"

namespace relight {

struct Verdict {
  pb::FailureKind kind = pb::NO_FAILURE;
  std::string evidence;  // The line that proves it: short, valid UTF-8, no control characters.
  std::string advice;
  bool passing = false;  // It may be gone in a moment: a network's error, or a busy GPU.
};

// Reads the output of one attempt as it comes, in bounded memory. Not thread-safe.
class LogClassifier {
 public:
  static constexpr int kStdout = 0;
  static constexpr int kStderr = 1;

  LogClassifier();
  LogClassifier(LogClassifier&&) noexcept;
  LogClassifier& operator=(LogClassifier&&) noexcept;
  ~LogClassifier();

  // Takes the next bytes of kStdout or kStderr, cut anywhere. Each stream has its own partial line.
  void Feed(int stream, std::string_view bytes);

  // The queries below count an unterminated last line too, and feeding may go on after them.

  // Whether an error that kills the CUDA context was printed, and no training progress since.
  // Cheap enough to ask after every Feed.
  bool SawStickyError() const;

  // For a log whose outcome is not known: NO_FAILURE if it shows none.
  Verdict Explain() const;

  // For a command known to have failed: USER_ERROR if nothing better is known, and then the
  // evidence may be empty. The caller knows better than the log whether a signal ended the command.
  Verdict ExplainFailure() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace relight
