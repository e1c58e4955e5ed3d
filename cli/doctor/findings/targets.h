// Which GPUs can run code that was compiled for a target.
#pragma once

#include <string_view>

namespace relight::doctor {

// Worst first.
enum class Fit {
  kNone,
  kPtx,  // The driver compiles it when the program starts.
  kMachineCode,
};

// `target` is such as "sm_80", "sm_90a", "sm_100f" or "compute_75". `capability` is 86 for sm_86.
Fit FitOf(std::string_view target, int capability);

}  // namespace relight::doctor
