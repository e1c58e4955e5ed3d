#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tests/trainer/flags.h"
#include "tests/trainer/model.h"

namespace relight::test {

// The faults that need no particular model. Each is a flag whose value lists steps: see At.
void PlantFaults(const Model& model, int64_t step);

// The begin and end of each of this process's mappings whose line in /proc holds `name`.
std::vector<std::pair<char*, char*>> Mappings(const std::string& name);

}  // namespace relight::test
