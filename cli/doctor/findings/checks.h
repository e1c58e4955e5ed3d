// What the checks share.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "cli/doctor/facts.pb.h"

namespace relight::doctor {

// Adds findings under the name of one check.
class Check {
 public:
  Check(Report& report, std::string_view name) : report_(report), name_(name) {}

  void Ok(std::string summary) const { Add(Finding::OK, std::move(summary), ""); }
  void Note(std::string summary, std::string fix = "") const {
    Add(Finding::NOTE, std::move(summary), std::move(fix));
  }
  void Warning(std::string summary, std::string fix) const {
    Add(Finding::WARNING, std::move(summary), std::move(fix));
  }
  void Problem(std::string summary, std::string fix) const {
    Add(Finding::PROBLEM, std::move(summary), std::move(fix));
  }
  void Add(Finding::Severity severity, std::string summary, std::string fix) const;

 private:
  Report& report_;
  std::string_view name_;
};

// The checks whose problems mean that the GPU itself is unfit.
inline constexpr std::string_view kGpuCheck = "gpu";
inline constexpr std::string_view kEccCheck = "ecc";

// "12.8" for 12080.
inline std::string CudaName(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

// How a GPU can run code that was compiled for a target. Worst first.
enum class Fit {
  kNone,
  kPtx,  // The driver compiles it when the program starts.
  kMachineCode,
};

// `target` is such as "sm_80", "sm_90a", "sm_100f" or "compute_75". `capability` is 86 for sm_86.
Fit FitOf(std::string_view target, int capability);

void EvaluateGpus(const Facts& facts, Finding::Severity of_having_none, Report& report);
void EvaluateMonitor(const Facts& facts, Report& report);
void EvaluatePrograms(const Facts& facts, Report& report);
void EvaluateArchitectures(const Facts& facts, Report& report);
void EvaluateLibraries(const Facts& facts, Report& report);
void EvaluateRoom(const Facts& facts, Report& report);

}  // namespace relight::doctor
