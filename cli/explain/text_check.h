// Tells a log from a file that is not text, which would pass for a log with no failure.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace relight {

// Real logs have some of everything: NULs, invalid UTF-8, a stray blob. So it goes by shares.
class TextCheck {
 public:
  // Takes the file's next bytes. False once it is sure that the file is no log.
  bool Take(std::string_view piece);

  // A failure that was found in it speaks for a doubtful file.
  absl::Status Result(bool shows_failure) const;

 private:
  std::string head_;
  size_t bytes_ = 0;
  size_t nuls_ = 0;
  size_t controls_ = 0;  // Those that no terminal program prints.
  size_t ascii_ = 0;
};

}  // namespace relight
