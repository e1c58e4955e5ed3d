#include "checkpoint/directory/run_names.h"

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace relight {
namespace {

constexpr size_t kLeastDigits = 6;  // As in 235959.
constexpr int kMinutesBack = 180;   // A program may take its name long before it trains.

struct Parts {
  std::string rest;                 // With a null for each stamp.
  std::vector<std::string> stamps;  // Their digits alone.
};

// A learning rate or a round count may read like a time of day.
bool IsQuantity(std::string_view number) {
  return absl::StartsWith(number, "0.") ||
         (number.size() == kLeastDigits && absl::EndsWith(number, "000"));
}

Parts Split(std::string_view name) {
  const auto is_digit = [&](size_t at) {
    return at < name.size() && absl::ascii_isdigit(name[at]);
  };
  Parts parts;
  for (size_t start = 0, end = 0; start < name.size(); start = end) {
    std::string digits;
    for (; is_digit(end) ||
           (!digits.empty() && is_digit(end + 1) && absl::StrContains("-_:.T ", name[end]));
         ++end) {
      if (is_digit(end)) digits += name[end];
    }
    if (digits.empty()) ++end;
    const std::string_view written = name.substr(start, end - start);
    if (digits.size() < kLeastDigits || IsQuantity(written)) {
      parts.rest += written;
    } else {
      parts.rest += '\0';
      parts.stamps.push_back(digits);
    }
  }
  return parts;
}

// Whether the two differ only in a date or a time, which in `asked` is `when`. A stamp may have
// swallowed its neighbors, as in "bs32_20310314_1".
bool DiffersByTime(std::string_view known, std::string_view asked, absl::Time when,
                   absl::TimeZone zone) {
  constexpr size_t kClockDigits = 4;
  const auto written = [&](const char* format) { return absl::FormatTime(format, when, zone); };
  const auto explains = [&](const std::string& digits, bool ends_in_clock) {
    const size_t at = asked.find(digits);
    if (at == asked.npos || known.substr(0, at) != asked.substr(0, at)) return false;
    const std::string_view rest = asked.substr(at + digits.size());
    return ends_in_clock || rest.size() >= kClockDigits ||
           (known.size() == asked.size() && absl::EndsWith(known, rest));
  };
  for (const char* date : {"%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y", "%y%m%d%H"}) {
    if (explains(written(date), false)) return true;
  }
  for (const char* time : {"%m%d%H%M", "%d%m%H%M", "%d%H%M"}) {
    if (explains(written(time), true)) return true;
  }
  return explains(written("%s").substr(0, 7), true) ||
         (asked.size() == kLeastDigits && absl::StartsWith(asked, written("%H%M")));
}

bool IsSameStamp(const std::string& known, const std::string& asked, absl::Time now) {
  if (known == asked) return true;
  for (const absl::TimeZone zone : {absl::LocalTimeZone(), absl::UTCTimeZone()}) {
    for (int minutes = 0; minutes <= kMinutesBack; ++minutes) {
      if (DiffersByTime(known, asked, now - absl::Minutes(minutes), zone)) return true;
    }
  }
  return false;
}

}  // namespace

bool NamesSameRun(std::string_view known, std::string_view asked, absl::Time now) {
  const Parts before = Split(known);
  const Parts after = Split(asked);
  const auto is_same = [&](const std::string& a, const std::string& b) {
    return IsSameStamp(a, b, now);
  };
  return before.rest == after.rest && absl::c_equal(before.stamps, after.stamps, is_same);
}

}  // namespace relight
