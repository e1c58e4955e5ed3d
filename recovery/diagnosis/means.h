// The means of naming a kernel, and the choice between them.
#pragma once

#include <string>
#include <vector>

#include "recovery/diagnosis/diagnosis.h"

namespace relight {

// What a machine has. A path is empty where the file was not found.
struct DiagnosticTools {
  bool gpu = false;
  std::string sanitizer;  // compute-sanitizer
  std::string tracer;     // librelight_trace.so
  std::string relight;    // Its GPU check is what the sanitizer is tried out on.
  std::string wanted;     // $RELIGHT_DIAGNOSE_WITH: "sanitizer", "trace" or empty.
};

// Looks around this machine, for the `relight` command at that path.
DiagnosticTools FindDiagnosticTools(const std::string& relight);

// PlanDiagnosticRerun with the given tools.
DiagnosticRerun PlanWith(const DiagnosticTools& tools, const std::vector<std::string>& command,
                         const std::string& directory, bool device_assert);

}  // namespace relight
