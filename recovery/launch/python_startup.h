// Has each Python of a launch run lib/python/sitecustomize.py, and no Python outside it.
#pragma once

#include "recovery/process/launch.h"

namespace relight {

void AddPythonStartup(Launch& launch);

// False once Relight has been removed.
bool PythonStartupExists();

}  // namespace relight
