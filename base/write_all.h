#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace relight {

// Waits for room, even if `fd` does not block.
absl::Status WriteAll(int fd, std::string_view bytes);

}  // namespace relight
