// Lets a command's integer flags take what the options of `relight run` take.
#pragma once

#include <cmath>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_format.h"
#include "proto/options/values.h"

namespace relight {

// For Option::transform, with ParseWholeNumber or ParseSeconds. It rounds up.
template <typename Number>
CLI::Validator ReadWith(absl::StatusOr<Number> (*parse)(std::string_view)) {
  const auto rewrite = [parse](std::string& text) {
    const absl::StatusOr<Number> number = parse(text);
    if (number.ok()) text = absl::StrFormat("%.0f", std::ceil(*number));
    return std::string(number.status().message());
  };
  return {rewrite, ""};
}

}  // namespace relight
