#include "cli/doctor/probes/probes.h"

#include <sys/resource.h>

#include <iostream>
#include <string>

#include "base/exit_code.h"
#include "base/message.h"
#include "proto/json.h"

namespace relight::doctor {

void PrintFacts(const Facts& facts) {
  // On a line of its own, whatever a library has printed.
  std::cout << '\n' << kFactsPrefix << ToJson(facts) << '\n' << std::flush;
}

int RunProbe(std::string_view name) {
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  // The diagnostic rerun tries compute-sanitizer out on this one.
  if (name == "first-gpu") return FirstGpuWorks() ? 0 : kExitGpuUnhealthy;

  constexpr std::pair<std::string_view, void (*)(const Request&, Facts&)> kProbes[] = {
      {"command", ProbeCommand}, {"load-path", ProbeLoadPath}, {"kernels", ProbeKernelFiles},
      {"room", ProbeRoom},       {"nvml", ProbeNvml},          {"gpu", ProbeGpus},
      {"cublas", ProbeCublas},   {"cudnn", ProbeCudnn},
  };
  for (const auto& [known, probe] : kProbes) {
    if (known != name) continue;
    std::string json;
    std::getline(std::cin, json);
    Request request;
    if (!FromJson(json, request).ok()) break;
    Facts facts;
    probe(request, facts);
    PrintFacts(facts);
    return 0;
  }
  Say("doctor-probe is a part of `relight doctor`. Run that instead.");
  return kExitUsage;
}

}  // namespace relight::doctor
