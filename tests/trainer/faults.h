// What goes wrong in the test trainer. Each is a flag whose value is a step.
#pragma once

#include <cstdint>
#include <string>

#include "tests/trainer/flags.h"
#include "tests/trainer/machine.h"

// True the first time that any attempt of this run asks. Prints "mishap NAME" then.
bool FirstTime(const Flags& flags, const std::string& name);

void CauseMishaps(const Flags& flags, const Machine& machine, int64_t step);
