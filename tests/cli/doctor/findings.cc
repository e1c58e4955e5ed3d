#include "tests/cli/doctor/findings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/doctor/findings/report.h"
#include "proto/json.h"
#include "tests/support/testing.h"

namespace relight::test {

::testing::AssertionResult Found(const doctor::Report& report, std::string_view start,
                                 std::string_view part) {
  for (const doctor::Finding& finding : report.findings()) {
    const std::string severity = doctor::Finding::Severity_Name(finding.severity());
    if (start == absl::StrCat(absl::AsciiStrToLower(severity), " ", finding.check()) &&
        absl::StrContains(finding.summary() + " " + finding.fix(), part)) {
      return ::testing::AssertionSuccess();
    }
  }
  return ::testing::AssertionFailure() << "the report is:\n" << doctor::Format(report);
}

DoctorRun RunDoctor(const std::vector<std::string>& arguments, const Environment& environment) {
  std::vector<std::string> command = {Built("bin/relight"), "doctor", "--json"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const Outcome outcome = RunCommand(command, environment);
  DoctorRun doctor_run = {outcome.exit_code, {}};
  EXPECT_OK(FromJson(outcome.out, doctor_run.report)) << outcome.out << outcome.err;
  return doctor_run;
}

}  // namespace relight::test
