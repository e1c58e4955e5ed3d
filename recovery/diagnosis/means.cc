#include "recovery/diagnosis/means.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "recovery/diagnosis/records.h"
#include "recovery/loop/signals.h"
#include "recovery/process/helper.h"

namespace relight {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kTrialLimit = absl::Seconds(15);

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string FirstFile(const std::vector<fs::path>& candidates, int access_mode) {
  for (const fs::path& path : candidates) {
    std::error_code error;
    if (fs::is_regular_file(path, error) && access(path.c_str(), access_mode) == 0) {
      return fs::absolute(path, error).lexically_normal();
    }
  }
  return "";
}

std::string FindSanitizer() {
  std::vector<fs::path> candidates;
  const std::string folders =
      absl::StrCat(Variable("PATH"), ":", Variable("CUDA_HOME"), "/bin:/usr/local/cuda/bin");
  for (std::string_view folder : absl::StrSplit(folders, ':', absl::SkipEmpty())) {
    candidates.push_back(fs::path(folder) / "compute-sanitizer");
  }
  return FirstFile(candidates, X_OK);
}

std::vector<std::string> UnderSanitizer(const std::string& sanitizer, const std::string& log,
                                        const std::vector<std::string>& command) {
  std::vector<std::string> words = {
      sanitizer,
      "--tool=memcheck",
      "--target-processes=all",
      "--destroy-on-device-error=context",  // The program fails at the first fault, as it did.
      "--report-api-errors=no",             // Frameworks make failing calls on purpose.
      "--require-cuda-init=no",
      "--launch-timeout=0",
      "--show-backtrace=device",
      "--print-limit=4",
      "--log-file=" + log,
  };
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

// Under gVisor, or with a driver or GPU newer than itself, the sanitizer makes CUDA fail at once.
bool SanitizerWorks(const DiagnosticTools& tools) {
  HelperJob job;
  job.program.clear();
  job.argv =
      UnderSanitizer(tools.sanitizer, "/dev/null", {tools.relight, "doctor-probe", "first-gpu"});
  job.time_limit = kTrialLimit;
  EventLoop loop;
  const auto signals = Signals::Create(loop, [](Signal) {});  // Unless the caller has one.
  std::optional<bool> works;
  const auto helper =
      Helper::Start(loop, job, [&](const HelperResult& result) { works = result.status.ok(); });
  if (!helper.ok()) return false;
  loop.RunUntil([&] { return works.has_value(); }, kTrialLimit);
  return works.value_or(false);
}

// Removes only our own records: the directory may hold anything else.
void ClearRecords(const fs::path& directory) {
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name == records::kNoMeans || absl::StartsWith(name, records::kSanitizerLog) ||
        absl::StartsWith(name, records::kTrace)) {
      unlink(entry->path().c_str());
    }
  }
}

}  // namespace

DiagnosticTools FindDiagnosticTools(const std::string& relight) {
  std::error_code error;
  const fs::path command = fs::canonical(relight, error);
  const fs::path root = command.parent_path().parent_path();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool hidden = visible != nullptr && (*visible == '\0' || *visible == '-');

  DiagnosticTools tools;
  tools.gpu = !hidden && (access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0);
  tools.sanitizer = FindSanitizer();
  // As installed, and as Bazel builds it.
  tools.tracer = FirstFile(
      {root / "lib/librelight_trace.so", root / "recovery/diagnosis/librelight_trace.so"}, R_OK);
  tools.relight = command;
  tools.wanted = Variable("RELIGHT_DIAGNOSE_WITH");
  return tools;
}

DiagnosticRerun PlanWith(const DiagnosticTools& tools, const std::vector<std::string>& command,
                         const std::string& directory, bool device_assert) {
  std::error_code error;
  const fs::path folder = fs::absolute(directory, error);  // The program may change its own.
  fs::create_directories(folder, error);
  fs::permissions(folder, fs::perms::owner_all, error);  // A tool's log may repeat the command.
  ClearRecords(folder);
  const auto record_why_not = [&](std::string_view why) {
    std::ofstream(folder / records::kNoMeans) << why << "\n";
  };
  const auto leave_as_it_is = [&](std::string_view why) {
    record_why_not(why);
    return DiagnosticRerun{command, {}, "as it is"};
  };

  if (!tools.gpu) return leave_as_it_is("this machine has no GPU, so there is no kernel to name");
  if (!tools.wanted.empty() && tools.wanted != "sanitizer" && tools.wanted != "trace") {
    return leave_as_it_is(absl::StrCat("RELIGHT_DIAGNOSE_WITH is '", tools.wanted,
                                       "'. Set it to 'sanitizer' or 'trace', or unset it"));
  }

  // An assert prints its own line, so the sanitizer would add nothing but time.
  const bool trace_is_better = tools.wanted.empty() ? device_assert : tools.wanted == "trace";
  const bool can_trace = !tools.tracer.empty();
  if (!tools.sanitizer.empty() && !(can_trace && trace_is_better) && SanitizerWorks(tools)) {
    const std::string log = absl::StrCat(absl::StrReplaceAll(folder.string(), {{"%", "%%"}}), "/",
                                         records::kSanitizerLog, "%p");
    return {UnderSanitizer(tools.sanitizer, log, command), {}, "under compute-sanitizer"};
  }
  if (can_trace) {
    return {command,
            {{"CUDA_INJECTION64_PATH", tools.tracer},
             {"CUDA_LAUNCH_BLOCKING", "1"},
             {records::kDirectoryVariable, folder}},
            "with each kernel launch traced"};
  }
  record_why_not(
      "launches were blocking, so the rerun's own error comes from the call that launched the "
      "kernel. To have it named, install a compute-sanitizer that matches the driver (it is in the "
      "CUDA toolkit), or reinstall Relight, whose lib/librelight_trace.so is missing");
  return {command, {{"CUDA_LAUNCH_BLOCKING", "1"}}, "with blocking kernel launches"};
}

DiagnosticRerun PlanDiagnosticRerun(const std::vector<std::string>& command,
                                    const std::string& directory, bool device_assert) {
  return PlanWith(FindDiagnosticTools("/proc/self/exe"), command, directory, device_assert);
}

}  // namespace relight
