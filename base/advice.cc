#include "base/advice.h"

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace relight {

std::string VariableName(std::string_view option) {
  return absl::StrCat("RELIGHT_", absl::AsciiStrToUpper(absl::StrReplaceAll(option, {{"-", "_"}})));
}

std::string OptionAdvice(std::string_view option, std::string_view value) {
  if (std::getenv(kTakesFlagsVariable) == nullptr) {
    return absl::StrCat(VariableName(option), "=", value.empty() ? "1" : value);
  }
  return absl::StrCat("--", option, value.empty() ? "" : " ", value);
}

}  // namespace relight
