// Relight's own words to the user.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace relight {

// Writes to stderr at once, each line behind "relight: ". Control characters are shown, not obeyed.
void SayText(std::string_view text);

template <typename... Pieces>
void Say(const Pieces&... pieces) {
  SayText(absl::StrCat(pieces...));
}

// `text` on one line, with control characters escaped, so that it cannot steer a terminal.
std::string Printable(std::string_view text);

// "1.5 GB"
std::string FormatBytes(uint64_t bytes);

// "24 ms", "2 h 5 min"
std::string TimeWords(double seconds);
inline std::string TimeWords(absl::Duration time) { return TimeWords(absl::ToDoubleSeconds(time)); }

}  // namespace relight
