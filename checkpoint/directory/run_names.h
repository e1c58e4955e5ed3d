// A program that names a run after the time gives it another name in each launch.
#pragma once

#include <string_view>

#include "absl/time/time.h"

namespace relight {

// Whether `asked` is `known`, or differs from it only in dates and times that are about
// `now`. So the runs on the data of two past days are not taken for each other.
bool NamesSameRun(std::string_view known, std::string_view asked, absl::Time now);

}  // namespace relight
