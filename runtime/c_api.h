// What the files that implement the C ABI share.
#pragma once

#include <algorithm>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "relight/relight.h"

namespace relight {

class Run;

// For a call whose error the trainer may well go on from, so that no supervisor hears of it.
// `otherwise` is the code for what is damaged or unavailable.
int CodeOf(absl::FunctionRef<absl::Status()> call, int otherwise = 1);

absl::StatusOr<Run*> RunOf(relight_run* run);

// Reads a struct of an older or a newer release.
template <typename Struct>
absl::StatusOr<Struct> Sized(const Struct* given, const char* name) {
  if (given == nullptr || given->size < sizeof(size_t) + sizeof(void*)) {
    return MisuseError(absl::StrCat("set the size of ", name, " to its sizeof"));
  }
  Struct copy{};
  std::memcpy(&copy, given, std::min(given->size, sizeof copy));
  return copy;
}

}  // namespace relight
