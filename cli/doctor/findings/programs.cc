// Whether the command's binary or frameworks load, and whether the driver is new enough for them.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "cli/doctor/findings/checks.h"
#include "re2/re2.h"

namespace relight::doctor {
namespace {

void EvaluateLaunch(const Facts& facts, const Check& check) {
  const Launch& launch = facts.launch();
  if (launch.has_not_found()) {
    check.Problem(absl::StrCat("Found no program '", launch.not_found(), "' that can be run."),
                  "Check its spelling, its execute permission and PATH.");
  } else if (!launch.opaque().empty()) {
    check.Warning(absl::StrCat("Cannot tell which program '", launch.opaque(),
                               "' starts, so only the machine was checked."),
                  "Run `relight doctor --python EXE` or `relight doctor -- BINARY` on it.");
  } else if (launch.binary().empty() && launch.python().empty()) {
    check.Note("No program was named, so only the machine was checked.",
               "Add `--python EXE` or `-- COMMAND`.");
  } else if (facts.has_python() && facts.python().frameworks().empty()) {
    check.Note(absl::StrCat(launch.python(), " (Python ", facts.python().version(),
                            ") has none of PyTorch, JAX and TensorFlow."));
  }
}

// The newest CUDA that any piece of it was built with; 0 if none says.
int RuntimeOf(const Program& program, const Facts& facts) {
  int version = program.cuda_version();
  for (const DeviceCode& code : facts.code()) {
    const auto& files = program.kernel_files();
    if (std::count(files.begin(), files.end(), code.path()) > 0) {
      version = std::max(version, code.cuda_version());
    }
  }
  static const LazyRE2 kRuntime = {R"(/libcu(?:dart|blas)\.so\.(\d\d|\d$))"};
  for (const std::string& path : program.loaded()) {
    if (int major = 0; RE2::PartialMatch(path, *kRuntime, &major))
      version = std::max(version, major * 1000);
  }
  return version;
}

std::string DriverFor(int major) {
  constexpr std::pair<int, int> kFirstReleases[] = {{11, 450}, {12, 525}, {13, 580}};
  for (const auto& [cuda, release] : kFirstReleases) {
    if (cuda == major) return absl::StrCat("release ", release, " or later");
  }
  return absl::StrCat("one for CUDA ", major);
}

// A driver runs any minor version of its own major one, except as PTX: see architectures.cc.
void EvaluateRuntime(const Program& program, int runtime, int driver, const Check& check) {
  const std::string built = absl::StrCat(program.name(), " uses CUDA ", CudaName(runtime));
  if (driver == 0) return check.Note(built + ".");
  if (runtime / 1000 <= driver / 1000) return check.Ok(built + ", which the driver can run.");
  check.Problem(absl::StrCat(built, ", but the driver supports only CUDA ", CudaName(driver), "."),
                absl::StrCat("Update the driver to ", DriverFor(runtime / 1000), ", or ",
                             program.framework() ? "install a build for" : "rebuild it with",
                             " CUDA ", driver / 1000, "."));
}

}  // namespace

void EvaluatePrograms(const Facts& facts, Report& report) {
  const Check check(report, "program");
  if (facts.has_launch()) EvaluateLaunch(facts, check);
  for (const Program& program : facts.programs()) {
    if (!program.missing().empty()) {
      check.Problem(absl::StrCat(program.name(), " needs ", absl::StrJoin(program.missing(), ", "),
                                 ", which the loader cannot find."),
                    "Install that very version, or add its folder to LD_LIBRARY_PATH.");
    } else if (!program.error().empty()) {
      check.Problem(absl::StrCat(program.name(), " does not load: ", program.error(), "."),
                    program.framework() ? "Install it anew in a fresh virtual environment, and try "
                                          "it with LD_LIBRARY_PATH unset."
                                        : "Rebuild it on this machine.");
    } else if (program.cpu_only()) {
      check.Add(facts.gpus().empty() ? Finding::NOTE : Finding::WARNING,
                program.name() + " is installed without CUDA, so it cannot use an NVIDIA GPU.",
                "To train on one, install its CUDA build.");
    } else {
      check.Ok(program.name() + (program.framework() ? " imports." : " finds its libraries."));
    }
    if (const int runtime = RuntimeOf(program, facts); runtime != 0 && !program.cpu_only()) {
      EvaluateRuntime(program, runtime, facts.gpus().empty() ? 0 : facts.driver().cuda_version(),
                      Check(report, "runtime"));
    }
  }
}

}  // namespace relight::doctor
