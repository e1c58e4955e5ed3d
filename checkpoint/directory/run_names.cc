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
    if (digits.size() < kLeastDigits) {
      parts.rest += name.substr(start, end - start);
    } else {
      parts.rest += '\0';
      parts.stamps.push_back(digits);
    }
  }
  return parts;
}

bool IsAbout(const std::string& stamp, absl::Time now) {
  for (const absl::TimeZone zone : {absl::LocalTimeZone(), absl::UTCTimeZone()}) {
    for (int minutes = 0; minutes <= kMinutesBack; ++minutes) {
      const auto written = [&](const char* format) {
        return absl::FormatTime(format, now - absl::Minutes(minutes), zone);
      };
      for (const char* format : {"%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y", "%d%H%M"}) {
        if (absl::StrContains(stamp, written(format))) return true;
      }
      if (absl::StrContains(stamp, written("%s").substr(0, 7))) return true;
      if (stamp.size() == kLeastDigits && absl::StartsWith(stamp, written("%H%M"))) return true;
    }
  }
  return false;
}

}  // namespace

bool NamesSameRun(std::string_view known, std::string_view asked, absl::Time now) {
  if (known == asked) return true;
  const Parts parts = Split(asked);
  return Split(known).rest == parts.rest &&
         absl::c_any_of(parts.stamps, [&](const std::string& one) { return IsAbout(one, now); });
}

}  // namespace relight
