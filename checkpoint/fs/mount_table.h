#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"

namespace relight {

// The mount that holds a path that is already resolved. It touches no mount, so it cannot hang.
Mount MountHolding(const std::string& resolved);

}  // namespace relight
