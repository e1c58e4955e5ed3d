#include "cli/doctor/findings/report.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "cli/doctor/findings/checks.h"

namespace relight::doctor {
namespace {

void EvaluateUnfinished(const Unfinished& unfinished, Report& report) {
  const std::string& probe = unfinished.probe();
  if (probe == "gpu") return;  // EvaluateGpus has reported it.
  const std::string ending = absl::StrCat(" ", unfinished.how(), ".");
  const std::string if_slow = " If this machine is merely slow, raise --time-limit.";
  if (probe == "nvml") {
    Check(report, "driver")
        .Warning("The query of NVML" + ending,
                 "Try `nvidia-smi`. If that fails too, reboot or move to another machine.");
  } else if (probe == "python") {
    Check(report, "program")
        .Problem("The Python interpreter" + ending,
                 "Name a working Python 3.8 or later with --python." + if_slow);
  } else if (probe == "torch" || probe == "jax" || probe == "tensorflow") {
    Check(report, "program")
        .Problem(absl::StrCat("`import ", probe, "`", ending),
                 "Install it anew in a fresh virtual environment." + if_slow);
  } else {
    Check(report, probe == "room" ? "disk" : "program")
        .Warning(absl::StrCat("The ", probe, " check", ending),
                 "See whether a network mount has stopped answering." + if_slow);
  }
}

Report Conclude(const Facts& facts, Report report) {
  for (const Unfinished& unfinished : facts.unfinished()) EvaluateUnfinished(unfinished, report);
  *report.mutable_gpus() = facts.gpus();
  report.set_ok(ExitCodeFor(report) == 0);
  return report;
}

int Count(const Report& report, Finding::Severity severity) {
  return std::count_if(report.findings().begin(), report.findings().end(),
                       [&](const Finding& finding) { return finding.severity() == severity; });
}

std::string Counted(int count, std::string_view thing) {
  return absl::StrCat(count == 0 ? "no" : absl::StrCat(count), " ", thing, count == 1 ? "" : "s");
}

}  // namespace

void Check::Add(Finding::Severity severity, std::string summary, std::string fix) const {
  Finding& finding = *report_.add_findings();
  finding.set_check(std::string(name_));
  finding.set_severity(severity);
  finding.set_summary(std::move(summary));
  finding.set_fix(std::move(fix));
}

Report Evaluate(const Facts& facts) {
  Report report;
  EvaluateGpus(facts, Finding::WARNING, report);
  EvaluateMonitor(facts, report);
  EvaluatePrograms(facts, report);
  EvaluateArchitectures(facts, report);
  EvaluateLibraries(facts, report);
  EvaluateRoom(facts, report);
  return Conclude(facts, std::move(report));
}

Report EvaluateGpusOnly(const Facts& facts) {
  Report report;
  EvaluateGpus(facts, Finding::PROBLEM, report);
  EvaluateMonitor(facts, report);
  return Conclude(facts, std::move(report));
}

int ExitCodeFor(const Report& report) {
  int code = 0;
  for (const Finding& finding : report.findings()) {
    if (finding.severity() != Finding::PROBLEM) continue;
    if (finding.check() == kGpuCheck || finding.check() == kEccCheck) return kExitGpuUnhealthy;
    code = kExitEnvironment;
  }
  return code;
}

void Abridge(Report& report) {
  auto& findings = *report.mutable_findings();
  findings.erase(std::remove_if(findings.begin(), findings.end(),
                                [](const Finding& f) { return f.severity() < Finding::WARNING; }),
                 findings.end());
}

std::string Format(const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings()) {
    absl::StrAppendFormat(&text, "%-8s %s: %s\n",
                          absl::AsciiStrToLower(Finding::Severity_Name(finding.severity())),
                          finding.check(), Printable(finding.summary()));
    if (!finding.fix().empty()) {
      absl::StrAppend(&text, "         Fix: ", Printable(finding.fix()), "\n");
    }
  }
  return absl::StrCat(text, "The doctor found ",
                      Counted(Count(report, Finding::PROBLEM), "problem"), " and ",
                      Counted(Count(report, Finding::WARNING), "warning"), ".\n");
}

}  // namespace relight::doctor
