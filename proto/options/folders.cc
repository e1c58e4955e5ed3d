#include "proto/options/folders.h"

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace relight {
namespace {

// Whether its first colon stands in a time, as in "2026-03-01T12:30:00".
bool HoldsTime(std::string_view part) {
  const size_t colon = part.find(':');
  const auto digit = [&](size_t at) { return at < part.size() && absl::ascii_isdigit(part[at]); };
  return colon >= 2 && digit(colon - 2) && digit(colon - 1) && digit(colon + 1) &&
         digit(colon + 2) && !digit(colon + 3);
}

// What is left of "s3://" once a program has made the address an absolute path.
bool IsScheme(std::string_view part) {
  return part.size() > 1 && part.back() == ':' && absl::ascii_islower(part.front()) &&
         absl::c_all_of(part.substr(0, part.size() - 1), absl::ascii_isalnum);
}

bool IsVariable(std::string_view part) {
  return part.size() > 1 && part[0] == '$' && (absl::ascii_isalpha(part[1]) || part[1] == '{');
}

}  // namespace

absl::Status CheckFolderName(std::string_view text) {
  if (absl::StripAsciiWhitespace(text).empty()) {
    return absl::InvalidArgumentError("it is empty, as from a variable that is not set");
  }
  if (text.front() == '-') {
    return absl::InvalidArgumentError("that is an option, so the folder's name is missing");
  }
  const std::vector<std::string_view> parts = absl::StrSplit(text, '/');
  if (text.front() == '~' || absl::c_linear_search(parts, "~")) {
    return absl::InvalidArgumentError("no shell has expanded its ~. Give the whole path");
  }
  if (absl::c_any_of(parts, IsVariable)) {
    return absl::InvalidArgumentError("no shell has expanded its variable. Give the whole path");
  }
  const bool has_host = parts[0].find(':') != std::string_view::npos && !HoldsTime(parts[0]);
  if (has_host || absl::c_any_of(parts, IsScheme)) {
    return absl::InvalidArgumentError(
        "that is an address, and Relight writes only to folders. Mount the storage. For a local "
        "folder of that name, put ./ before it");
  }
  return absl::OkStatus();
}

}  // namespace relight
