// S3 keeps the parts of an upload that was killed, shows them in no listing, and charges for them.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"

namespace relight {

// Aborts the uploads that began over `age` ago, to a path below `dir` that begins with one of
// `prefixes`. Does nothing if `dir` is not on S3, or if the store refuses.
void AbortUnfinishedUploads(const std::string& dir, const std::vector<std::string>& prefixes,
                            absl::Duration age);

}  // namespace relight
