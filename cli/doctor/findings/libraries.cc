// cuBLAS and cuDNN: which copies are in one process or on the load path, and whether they work.
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "cli/doctor/binary/library_name.h"
#include "cli/doctor/findings/checks.h"

namespace relight::doctor {
namespace {

constexpr char kKeepOne[] =
    "Keep one copy. Take the others' folders off LD_LIBRARY_PATH (a framework from pip brings its "
    "own), or uninstall them.";

std::string FolderOf(const std::string& path) { return path.substr(0, path.rfind('/')); }

// Returns whether it found a mixture.
bool EvaluateOneProcess(const std::string& program, const std::set<std::string>& loaded,
                        std::string_view family, const Check& check) {
  std::map<int, std::set<std::string>> folders_by_major;
  for (const std::string& path : loaded) {
    const auto name = ParseLibraryName(path);
    if (name && name->family == family) folders_by_major[name->major].insert(FolderOf(path));
  }
  std::vector<std::string> versions;
  for (const auto& [major, folders] : folders_by_major) {
    const std::string places = absl::StrJoin(folders, " and ");
    versions.push_back(absl::StrCat(major, " from ", places));
    if (folders.size() == 1) continue;
    check.Problem(
        absl::StrCat(program, " loads parts of ", family, " from two copies, in ", places, "."),
        kKeepOne);
    return true;
  }
  if (versions.size() < 2) return false;
  // cuBLAS 12 and 13 can share a process, at a cost in memory.
  check.Add(family == kCudnn ? Finding::PROBLEM : Finding::WARNING,
            absl::StrCat(program, " loads mixed major versions of ", family, ": ",
                         absl::StrJoin(versions, "; "), "."),
            "Build or install all of its parts for the same version of CUDA and cuDNN.");
  return true;
}

bool EvaluateMixtures(const Facts& facts, std::string_view family, const Check& check) {
  bool mixed = false;
  for (const Program& program : facts.programs()) {
    mixed |= EvaluateOneProcess(program.name(), {program.loaded().begin(), program.loaded().end()},
                                family, check);
  }
  // The loader does not list the parts that cuDNN opens later. A trial does.
  for (const Trial& trial : facts.trials()) {
    mixed =
        mixed || EvaluateOneProcess(trial.subject(), {trial.loaded().begin(), trial.loaded().end()},
                                    family, check);
  }
  return mixed;
}

void EvaluateCopies(const Facts& facts, std::string_view family, const Check& check) {
  std::set<std::string> seen;
  std::set<int> majors;
  std::vector<std::string> copies;
  const auto add = [&](const std::string& path, std::string_view where) {
    const auto name = ParseLibraryName(path);
    if (!name || !name->main || name->family != family || !seen.insert(path).second) return;
    majors.insert(name->major);
    copies.push_back(absl::StrCat(path, " (", where, ")"));
  };
  for (const Program& program : facts.programs()) {
    for (const std::string& path : program.loaded()) add(path, "loaded by " + program.name());
  }
  for (const Copy& copy : facts.copies()) {
    if (copy.source() == Copy::LIBRARY_PATH) add(copy.path(), "on LD_LIBRARY_PATH");
    if (copy.source() == Copy::PYTHON) add(copy.path(), "in the Python environment");
  }
  // The loader tries the system's last, so they matter little to a program that brings its own.
  const bool brings_its_own = copies.size() == 1 && !facts.programs().empty();
  for (const Copy& copy : facts.copies()) add(copy.path(), "the system's");

  if (copies.empty()) return;
  const std::string list = absl::StrJoin(copies, ", ");
  if (copies.size() == 1) return check.Ok(absl::StrCat("One copy of ", family, ": ", list, "."));
  const std::string summary = absl::StrCat(
      majors.size() > 1 ? "Mixed major versions" : absl::StrCat(copies.size(), " copies"), " of ",
      family, " are on the load path: ", list, ".");
  if (brings_its_own) return check.Note(summary);
  check.Warning(summary, kKeepOne);
}

void EvaluateCudnnVersion(const Program& program, const Check& check) {
  const int built = program.cudnn_built();
  const int loaded = program.cudnn_loaded();
  if (built == 0 || loaded == 0 || (built / 100 == loaded / 100 && built <= loaded)) return;
  check.Problem(absl::StrCat(program.name(), " was built with cuDNN ", built / 100, ".",
                             built % 100, " but loads ", loaded / 100, ".", loaded % 100, "."),
                "Take that cuDNN's folder off LD_LIBRARY_PATH, or reinstall the framework so that "
                "it gets its own.");
}

void EvaluateTrial(const Trial& trial, Report& report) {
  const bool product = trial.kind() == Trial::PRODUCT;
  const Check check(report, product ? "cublas" : "cudnn");
  const std::string what =
      absl::StrCat(product ? "A matrix product" : "A convolution", " with ", trial.subject());
  if (trial.result() == Trial::PASSED) {
    check.Ok(what + " is right.");
  } else if (trial.result() == Trial::ABSENT) {
    check.Note(absl::StrCat("There is no ", product ? kCublas : kCudnn,
                            " on the load path. A framework from pip brings its own."));
  } else if (trial.result() == Trial::BUSY) {
    check.Warning(absl::StrCat(what, " could not be tried: ", trial.detail(), "."),
                  "Free some GPU memory, then run `relight doctor` again.");
  } else {
    check.Add(trial.presumed() ? Finding::WARNING : Finding::PROBLEM,
              absl::StrCat(what, " failed: ", trial.detail(), "."),
              "The GPU runs a plain kernel, so suspect the installation. Mend the other findings "
              "first; then install a version made for this GPU and driver, and try it with "
              "LD_LIBRARY_PATH unset.");
  }
}

}  // namespace

void EvaluateLibraries(const Facts& facts, Report& report) {
  const Check check(report, "libraries");
  for (const std::string_view family : {kCublas, kCudnn}) {
    if (!EvaluateMixtures(facts, family, check)) EvaluateCopies(facts, family, check);
  }
  for (const Program& program : facts.programs()) EvaluateCudnnVersion(program, check);
  for (const Trial& trial : facts.trials()) {
    if (trial.kind() == Trial::PRODUCT || trial.kind() == Trial::CONVOLUTION) {
      EvaluateTrial(trial, report);
    }
  }
}

}  // namespace relight::doctor
