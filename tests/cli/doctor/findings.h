// Runs the doctor, and looks into what it found.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/doctor/facts.pb.h"
#include "gtest/gtest.h"
#include "tests/support/child.h"

// That a line of the printed report has this start, such as "problem gpu", and holds `part`, there
// or in its fix.
#define EXPECT_FINDING(report, start, part) EXPECT_TRUE(::relight::test::Found(report, start, part))

namespace relight::test {

::testing::AssertionResult Found(const doctor::Report& report, std::string_view start,
                                 std::string_view part);

struct DoctorRun {
  int exit_code;
  doctor::Report report;
};

// `relight doctor --json` with these arguments.
DoctorRun RunDoctor(const std::vector<std::string>& arguments, const Environment& environment = {});

inline std::string Fixture(const std::string& name) {
  return Built("tests/cli/doctor/fixtures/" + name);
}

}  // namespace relight::test
