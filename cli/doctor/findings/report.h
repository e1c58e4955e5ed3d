// From facts to findings. Every function here is pure.
#pragma once

#include <string>

#include "cli/doctor/facts.pb.h"

namespace relight::doctor {

// Each warning and problem has a fix. Having no GPU is a warning: a trainer may want the CPU.
Report Evaluate(const Facts& facts);

// Only whether the GPUs work. Having none is a problem, since that is how a lost GPU looks.
Report EvaluateGpusOnly(const Facts& facts);

// 0; 69 if a GPU has a problem; 78 for any other problem.
int ExitCodeFor(const Report& report);

// Leaves only the warnings and problems.
void Abridge(Report& report);

// For a terminal.
std::string Format(const Report& report);

}  // namespace relight::doctor
