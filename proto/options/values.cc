#include "proto/options/values.h"

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/error.h"

namespace relight {
namespace {

constexpr double kMinute = 60;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

constexpr struct {
  std::string_view names;
  double seconds;
} kUnits[] = {
    {"ns", 1e-9},
    {"us", 1e-6},
    {"ms msec", 1e-3},
    {"s sec secs second seconds", 1},
    {"m min mins minute minutes", kMinute},
    {"h hr hrs hour hours", kHour},
    {"d day days", kDay},
    {"w week weeks", 7 * kDay},
};

std::string Plain(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

bool IsDigits(std::string_view text) {
  return !text.empty() && absl::c_all_of(text, absl::ascii_isdigit);
}

// Takes "1.5 hours" off the front of `text`, with the spaces and the comma behind it.
std::optional<double> ConsumeAmount(std::string_view& text) {
  double number = 0;
  const auto [end, error] = absl::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || text[0] == '-') return std::nullopt;
  std::string_view rest = absl::StripLeadingAsciiWhitespace(text.substr(end - text.data()));
  const std::string_view name =
      rest.substr(0, absl::c_find_if_not(rest, absl::ascii_isalpha) - rest.begin());
  for (const auto& unit : kUnits) {
    const std::vector<std::string_view> names = absl::StrSplit(unit.names, ' ');
    if (!absl::c_linear_search(names, name)) continue;
    text = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(rest.substr(name.size()), ","));
    return number * unit.seconds;
  }
  return std::nullopt;
}

// HOURS[:MINUTES[:SECONDS]]
std::optional<double> ReadClock(const std::vector<std::string_view>& parts) {
  if (parts.size() > 3) return std::nullopt;
  double seconds = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string_view whole = i == 2 ? parts[i].substr(0, parts[i].find('.')) : parts[i];
    double number = 0;
    if (!IsDigits(whole) || !absl::SimpleAtod(parts[i], &number) || (i > 0 && number > 60)) {
      return std::nullopt;
    }
    seconds += number * (i == 0 ? kHour : i == 1 ? kMinute : 1);
  }
  return seconds;
}

}  // namespace

absl::StatusOr<bool> ParseSwitch(std::string_view text) {
  const std::string word = Plain(text);
  bool on = word == "on";
  if (!on && word != "off" && !absl::SimpleAtob(word, &on)) return MisuseError("it must be 1 or 0");
  return on;
}

absl::StatusOr<double> ParseNumber(std::string_view text) {
  double number = 0;
  if (!absl::SimpleAtod(absl::StrReplaceAll(text, {{"_", ""}}), &number) || std::isnan(number)) {
    return MisuseError("it must be a number, such as 2 or 0.5");
  }
  return number;
}

absl::StatusOr<int64_t> ParseWholeNumber(std::string_view text) {
  std::string digits = Plain(text);
  if (int64_t exact = 0; absl::SimpleAtoi(digits, &exact)) return exact;
  // In much of the world, 5.000 is five thousand.
  const size_t point = digits.find('.');
  const bool is_ambiguous =
      point <= 3 && digits.size() == point + 4 && IsDigits(digits.substr(point + 1));
  if (absl::EndsWith(digits, "k")) digits.replace(digits.size() - 1, 1, "e3");
  const absl::StatusOr<double> number = ParseNumber(digits);
  if (is_ambiguous || !number.ok() || *number != std::trunc(*number)) {
    return MisuseError("it must be a whole number, such as 5000, 5e3 or 5k");
  }
  if (std::abs(*number) >= 0x1p63) return MisuseError("it is out of range");
  return static_cast<int64_t>(*number);
}

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  if (absl::StatusOr<double> number = ParseNumber(text); number.ok()) return number;
  const std::string plain = Plain(text);
  std::string_view rest = absl::StripPrefix(plain, "+");
  std::optional<double> seconds;
  while (const std::optional<double> amount = ConsumeAmount(rest)) {
    seconds = seconds.value_or(0) + *amount;
  }
  if (seconds && rest.empty()) return *seconds;

  const size_t dash = rest.find('-');
  double days = 0;
  const bool has_days = !seconds && dash != rest.npos && IsDigits(rest.substr(0, dash)) &&
                        absl::SimpleAtod(rest.substr(0, dash), &days);
  if (has_days) rest.remove_prefix(dash + 1);
  const std::vector<std::string_view> parts = absl::StrSplit(rest, ':');
  const std::optional<double> clock = ReadClock(parts);
  if (clock && (has_days || parts.size() == 3)) return seconds.value_or(0) + days * kDay + *clock;
  if (clock && !seconds && parts.size() == 2) {
    return MisuseError(absl::StrCat("that could be hours or minutes. Write ", parts[0], "h",
                                    parts[1], "m or ", parts[0], "m", parts[1], "s"));
  }
  return MisuseError("it must be a number of seconds, or a time such as 10min, 1h30m or 4:00:00");
}

}  // namespace relight
