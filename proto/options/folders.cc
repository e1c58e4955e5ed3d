#include "proto/options/folders.h"

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/address.h"

namespace relight {
namespace {

// What is left of "s3://" once a program has made the address an absolute path.
bool IsScheme(std::string_view part) {
  return part.size() > 1 && part.back() == ':' && absl::ascii_islower(part.front()) &&
         absl::c_all_of(part.substr(0, part.size() - 1), absl::ascii_isalnum);
}

bool IsVariable(std::string_view part) {
  return part.size() > 1 && part[0] == '$' && (absl::ascii_isalpha(part[1]) || part[1] == '{');
}

}  // namespace

absl::Status CheckFolderName(std::string_view text, bool may_be_address) {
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
  if (IsAddress(text) && !may_be_address) {
    return absl::InvalidArgumentError(
        "that is an address, which only a mirror can be. For a local folder of that name, put ./ "
        "before it");
  }
  if (IsAddress(text)) {
    const size_t path = text.find_first_not_of("/.", text.find(':', 1) + 1);
    if (text.find(':', 1) != text.npos && path != text.npos && !absl::c_linear_search(parts, ".."))
      return absl::OkStatus();
    return absl::InvalidArgumentError(
        "an address names a bucket or a folder, with no .., as in s3://bucket/run or gdrive:run");
  }
  if (absl::c_any_of(parts, IsScheme)) {
    return absl::InvalidArgumentError(
        "that is an address that was taken for a path. Give it as plain text");
  }
  return absl::OkStatus();
}

}  // namespace relight
