#include "base/address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace relight {
namespace {

// As in "2026-03-01T12:30:00".
bool IsInTime(std::string_view text, size_t colon) {
  const auto digit = [&](size_t at) { return at < text.size() && absl::ascii_isdigit(text[at]); };
  return colon >= 2 && digit(colon - 2) && digit(colon - 1) && digit(colon + 1) &&
         digit(colon + 2) && !digit(colon + 3);
}

// As "remote,key=" does. The value may hold a slash.
bool BeginsWithSetting(std::string_view first_part) {
  const size_t equals = first_part.find('=');
  return equals != std::string_view::npos && first_part.find(',') < equals;
}

}  // namespace

bool IsAddress(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  const auto ends_remote = [&](size_t colon) {
    return colon != std::string_view::npos && !IsInTime(path, colon);
  };
  return ends_remote(first.find(':')) ||
         (BeginsWithSetting(first) &&
          (ends_remote(path.find(':')) || ends_remote(path.rfind(':'))));
}

absl::Status CheckNoCredentials(std::string_view address) {
  const size_t colon = address.find(':', 1);
  const std::string_view rest = colon == std::string_view::npos ? "" : address.substr(colon + 1);
  const bool has_settings = absl::StrContains(address.substr(0, colon), ',');
  // A key may hold a slash, so the @ need not come before the first.
  const bool has_password = absl::StartsWith(rest, "//") && absl::StrContains(rest, '@') &&
                            rest.find_first_of(":@") < rest.find('/', 2);
  if (!has_settings && !has_password && !absl::StrContains(rest, '?')) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "an address must hold no settings or credentials, since logs and records name it. Put them "
      "in the AWS_* variables, or in a remote that `rclone config` makes");
}

std::string PlainAddress(std::string_view address) {
  const size_t path =
      std::min(address.find_first_not_of('/', address.find(':', 1) + 1), address.size());
  const auto counts = [](std::string_view part) { return !part.empty() && part != "."; };
  return absl::StrCat(address.substr(0, path),
                      absl::StrJoin(absl::StrSplit(address.substr(path), '/', counts), "/"));
}

std::string AsLocalPath(std::string_view path) {
  return absl::StrCat(IsAddress(path) ? "./" : "", path);
}

}  // namespace relight
