// Has each Python of a launch run lib/python/sitecustomize.py, and no Python outside it.
#pragma once

#include "recovery/process/launch.h"

namespace relight {

// Where a launcher's ranks record their imports, or the name of the socket at which they are
// forked.
inline constexpr char kRanksVariable[] = "_RELIGHT_RANKS";

void AddPythonStartup(Launch& launch);

// False once Relight has been removed.
bool PythonStartupExists();

}  // namespace relight
