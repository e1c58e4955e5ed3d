// Cuts terminal output into plain lines.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace relight::classify {

// A carriage return or a backspace ends a line too, so that nothing which a progress bar wrote over
// is lost. Colours and other control sequences are removed, and empty lines left out. A very long
// line comes in overlapping pieces. NULs are dropped, which is enough to read most of UTF-16.
// Not thread-safe.
class LineSplitter {
 public:
  using TextSink = absl::FunctionRef<void(std::string_view)>;

  void Feed(std::string_view text, TextSink sink);

  // The line that has not ended yet.
  std::string_view partial() const { return line_; }

 private:
  enum class State { kText, kEscape, kSequence, kCommand };

  void Append(std::string_view text, TextSink sink);
  void Control(char c, TextSink sink);

  State state_ = State::kText;
  std::string line_;
};

}  // namespace relight::classify
