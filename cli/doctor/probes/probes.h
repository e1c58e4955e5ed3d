// The doctor's probes. Each may hang or crash, so each runs in a process of its own.
#pragma once

#include <string_view>

#include "cli/doctor/facts.pb.h"

namespace relight::doctor {

// A probe prints all that it has found so far, as one line of JSON behind this, before each risky
// step. Its last such line counts.
inline constexpr std::string_view kFactsPrefix = "relight-facts ";
void PrintFacts(const Facts& facts);

// The text of frameworks.py.
extern const char kPythonProbe[];

// Runs the named probe on the Request on stdin. Returns an exit code.
int RunProbe(std::string_view name);

void ProbeCommand(const Request& request, Facts& facts);
void ProbeLoadPath(const Request& request, Facts& facts);
void ProbeKernelFiles(const Request& request, Facts& facts);
void ProbeRoom(const Request& request, Facts& facts);
void ProbeNvml(const Request& request, Facts& facts);
void ProbeGpus(const Request& request, Facts& facts);
void ProbeCublas(const Request& request, Facts& facts);
void ProbeCudnn(const Request& request, Facts& facts);

// Whether the first GPU runs a kernel.
bool FirstGpuWorks();

}  // namespace relight::doctor
