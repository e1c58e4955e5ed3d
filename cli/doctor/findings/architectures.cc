// Whether the kernels were compiled for the GPUs at hand.
#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "cli/doctor/findings/checks.h"

namespace relight::doctor {
namespace {

// A file's kernels, or a framework's, and how sure we are that they get used.
struct Kernels {
  enum Role { kBinary, kFramework, kLibrary, kExtension };

  DeviceCode code;
  Role role;
};

std::vector<Kernels> KernelsOf(const Facts& facts) {
  std::vector<Kernels> all;
  std::set<std::string> libraries;
  for (const Program& program : facts.programs()) {
    libraries.insert(program.kernel_files().begin(), program.kernel_files().end());
    if (program.targets().empty()) continue;
    DeviceCode code;
    code.set_path(program.name());
    code.set_cuda_version(program.cuda_version());
    *code.add_units()->mutable_targets() = program.targets();
    all.push_back({std::move(code), Kernels::kFramework});
  }
  for (const DeviceCode& code : facts.code()) {
    all.push_back({code, code.path() == facts.launch().binary() ? Kernels::kBinary
                         : libraries.count(code.path()) > 0     ? Kernels::kLibrary
                                                                : Kernels::kExtension});
  }
  return all;
}

Fit BestFit(const DeviceCode::Unit& unit, int capability) {
  Fit best = Fit::kNone;
  for (const std::string& target : unit.targets()) best = std::max(best, FitOf(target, capability));
  return best;
}

Fit BestFit(const DeviceCode& code, int capability) {
  Fit best = Fit::kNone;
  for (const auto& unit : code.units()) best = std::max(best, BestFit(unit, capability));
  return best;
}

std::string BuiltFor(const DeviceCode& code) {
  std::vector<std::string> targets;
  for (const auto& unit : code.units()) {
    for (const std::string& target : unit.targets()) {
      if (std::count(targets.begin(), targets.end(), target) == 0) targets.push_back(target);
    }
  }
  return absl::StrCat(code.path(), " was built for ", absl::StrJoin(targets, ", "));
}

std::string FixFor(Kernels::Role role, int capability) {
  const std::string sm = absl::StrCat("sm_", capability);
  const std::string rebuild =
      absl::StrCat("`nvcc -arch=", sm, "` (CMAKE_CUDA_ARCHITECTURES=", capability,
                   "; TORCH_CUDA_ARCH_LIST=", capability / 10, ".", capability % 10, ")");
  if (role == Kernels::kBinary) return absl::StrCat("Rebuild it with ", rebuild, ".");
  if (role == Kernels::kFramework) {
    return absl::StrCat("Install a release of it that supports ", sm, ", or use another GPU.");
  }
  return absl::StrCat(role == Kernels::kExtension ? "If your script uses it, install" : "Install",
                      " a build for ", sm, ", or rebuild it with ", rebuild, ".");
}

void EvaluateOn(const Gpu& gpu, int driver, const std::vector<Kernels>& all, const Check& check) {
  const int capability = gpu.capability();
  const std::string the_gpu = absl::StrCat("the ", gpu.name(), " (sm_", capability, ")");
  // A program that has kernels for this GPU may never call a library that is meant for others.
  const bool served = std::any_of(all.begin(), all.end(), [&](const Kernels& kernels) {
    return kernels.role != Kernels::kExtension && BestFit(kernels.code, capability) != Fit::kNone;
  });
  for (const auto& [code, role] : all) {
    if (code.units().empty()) continue;
    const bool maybe_unused = role == Kernels::kExtension || (role == Kernels::kLibrary && served);
    const Finding::Severity severity = maybe_unused ? Finding::WARNING : Finding::PROBLEM;
    const Fit fit = BestFit(code, capability);
    const auto unfit = std::find_if(code.units().begin(), code.units().end(), [&](auto& unit) {
      return BestFit(unit, capability) == Fit::kNone;
    });
    const std::string fix = FixFor(role, capability);
    if (fit == Fit::kNone) {
      check.Add(severity, absl::StrCat(BuiltFor(code), ", which ", the_gpu, " cannot run."), fix);
    } else if (fit == Fit::kPtx && code.cuda_version() > driver) {
      check.Add(severity,
                absl::StrCat(code.path(), " has only PTX for ", the_gpu, ". It is from CUDA ",
                             CudaName(code.cuda_version()),
                             ", and the driver compiles PTX only up "
                             "to CUDA ",
                             CudaName(driver), "."),
                fix + " Or update the driver.");
    } else if (role == Kernels::kBinary && unfit != code.units().end()) {
      check.Warning(
          absl::StrCat("Some kernels of ", code.path(), " were built only for ",
                       absl::StrJoin(unfit->targets(), ", "), ", which ", the_gpu, " cannot run."),
          fix);
    } else if (role == Kernels::kExtension) {
      continue;
    } else if (fit == Fit::kPtx) {
      check.Note(absl::StrCat(BuiltFor(code), ". The driver compiles its PTX for ", the_gpu,
                              ", which slows the first start."),
                 fix);
    } else {
      check.Ok(absl::StrCat(code.path(), " has machine code for ", the_gpu, "."));
    }
  }
}

}  // namespace

Fit FitOf(std::string_view target, int capability) {
  const bool ptx = absl::ConsumePrefix(&target, "compute_");
  if (!ptx && !absl::ConsumePrefix(&target, "sm_")) return Fit::kNone;
  const bool one_architecture = absl::ConsumeSuffix(&target, "a");
  const bool one_family = absl::ConsumeSuffix(&target, "f") || !ptx;
  int built = 0;
  if (!absl::SimpleAtoi(target, &built) || built > capability) return Fit::kNone;
  if (one_architecture && built != capability) return Fit::kNone;
  if (one_family && built / 10 != capability / 10) return Fit::kNone;
  return ptx ? Fit::kPtx : Fit::kMachineCode;
}

void EvaluateArchitectures(const Facts& facts, Report& report) {
  const Check check(report, "architecture");
  const std::vector<Kernels> all = KernelsOf(facts);
  for (const auto& [code, role] : all) {
    if (!code.error().empty()) {
      check.Warning(absl::StrCat("Cannot read ", code.path(), ": ", code.error(), "."),
                    "Build, copy or install it again.");
    } else if (facts.gpus().empty() && role != Kernels::kExtension) {
      check.Note(BuiltFor(code) + ".");
    }
  }
  std::set<int> seen;
  for (const Gpu& gpu : facts.gpus()) {
    if (seen.insert(gpu.capability()).second) {
      EvaluateOn(gpu, facts.driver().cuda_version(), all, check);
    }
  }
}

}  // namespace relight::doctor
