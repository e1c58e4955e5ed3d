#pragma once

#include <memory>
#include <string>

#include "runtime/link/link.h"

namespace relight {

// The result must never be destroyed: a thread listens on it. If the supervisor goes, so does this
// process.
absl::StatusOr<std::unique_ptr<Link>> ConnectToSupervisor(const std::string& socket_name);

}  // namespace relight
