// Tells the address of a store, such as s3://bucket/run or gdrive:run, from a local path.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace relight {

// Whether a colon comes before the first slash, and does not stand in a time of day.
bool IsAddress(std::string_view path);

// Refuses an address that may hold credentials, since messages and records name it. The message is
// a reason that does not repeat it.
absl::Status CheckNoCredentials(std::string_view address);

// Without doubled slashes, "." or a slash at the end, which a bucket would take literally.
std::string PlainAddress(std::string_view address);

// For a path that is known to be local: spells it so that it cannot be taken for an address.
std::string AsLocalPath(std::string_view path);

}  // namespace relight
