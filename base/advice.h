// How to name an option in advice, so that the user can type it.
#pragma once

#include <string>
#include <string_view>

namespace relight {

// Set in `relight run` and all that it starts, unless a program that supervises itself called it.
inline constexpr char kTakesFlagsVariable[] = "_RELIGHT_TAKES_FLAGS";

// "RELIGHT_KEEP_LAST" for "keep-last".
std::string VariableName(std::string_view option);

// "--fresh" and "--resume-step STEP" under `relight run`. Otherwise "RELIGHT_FRESH=1" and
// "RELIGHT_RESUME_STEP=STEP".
std::string OptionAdvice(std::string_view option, std::string_view value = "");

}  // namespace relight
