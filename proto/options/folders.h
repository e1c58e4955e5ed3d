#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace relight {

// Refuses text that was surely not meant as the name of a folder. The message is a reason,
// for the caller to put behind the name. Touches no file.
absl::Status CheckFolderName(std::string_view text, bool may_be_address = false);

}  // namespace relight
