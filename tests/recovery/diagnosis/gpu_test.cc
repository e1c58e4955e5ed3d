// Real faults in programs that know nothing of Relight.
#include "recovery/diagnosis/means.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

// A wild write in the context that the framework uses, noticed only by the framework's next call.
constexpr char kWildWrite[] = R"(
import cupy
source = 'extern "C" __global__ void wild_write() {\n  *(volatile int*)16 = 1;\n}'
cupy.RawKernel(source, "wild_write", options=("-lineinfo",))((1,), (1,), ())
)";

class Diagnose : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    tools_ = FindDiagnosticTools(Built("bin/relight"));
    if (!tools_.gpu) GTEST_SKIP() << "no GPU";
    ASSERT_NE(tools_.tracer, "");
    tools_.wanted = GetParam();
    plan_ = PlanWith(tools_, {}, dir_ / "records", false);
    if (!traced() && plan_.command.empty()) GTEST_SKIP() << "no compute-sanitizer works here";
  }

  static bool traced() { return GetParam() == "trace"; }

  absl::StatusOr<Diagnosis> Rerun(const std::vector<std::string>& command) {
    plan_.command.insert(plan_.command.end(), command.begin(), command.end());
    plan_.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false";
    outcome_ = RunCommand(plan_.command, plan_.environment);
    WriteFile(dir_ / "output", outcome_.out + "\n" + outcome_.err);
    return ReadDiagnosis(dir_ / "records", {dir_ / "output"});
  }

  absl::StatusOr<Diagnosis> RerunFaulty(const std::string& fault) {
    return Rerun({Built("tests/recovery/diagnosis/faulty"), fault});
  }

  void ExpectWildWriteAmid(const std::string& module, const std::string& step) {
    const std::string look =
        "import importlib.util as u; exit(not all(map(u.find_spec, ['cupy', '" + module + "'])))";
    if (RunCommand({"python3", "-c", look}).exit_code != 0) GTEST_SKIP() << "no CuPy or " << module;
    const auto found =
        Rerun({"python3", "-c", "import " + module + "\n" + step + kWildWrite + step});
    EXPECT_NE(outcome_.exit_code, 0);
    ASSERT_OK(found) << outcome_.err;
    EXPECT_EQ(found->kernel, "wild_write");
    EXPECT_CONTAINS(found->source_location, traced() ? ".cu:1" : ".cu:2");
  }

  ScratchDir dir_;
  DiagnosticTools tools_;
  DiagnosticRerun plan_;
  Outcome outcome_;
};

TEST_P(Diagnose, NamesTheKernelAndLineOfAWildWrite) {
  const Diagnosis found = Must(RerunFaulty("write"));
  EXPECT_EQ(outcome_.exit_code, 1);
  EXPECT_CONTAINS(found.kernel, "Scatter<float>");
  const int line = std::stoi(outcome_.out.substr(outcome_.out.find(':') + 1));
  EXPECT_CONTAINS(found.source_location, "faulty.cu:" + std::to_string(traced() ? line - 2 : line));
  EXPECT_CONTAINS(found.detail, traced() ? "illegal memory access" : "write of size 4");
}

TEST_P(Diagnose, NamesTheLineOfAnAssert) {
  const Diagnosis found = Must(RerunFaulty("assert"));
  EXPECT_EQ(outcome_.exit_code, 1);
  EXPECT_CONTAINS(found.kernel, "Lookup");
  EXPECT_CONTAINS(found.source_location, outcome_.out.substr(0, outcome_.out.find('\n')));
  EXPECT_CONTAINS(found.detail, "index < 10");
}

TEST_P(Diagnose, BlamesNoInnocentKernelInAGraph) {
  const auto found = RerunFaulty("graph");
  EXPECT_EQ(outcome_.exit_code, 1);
  if (traced()) {
    EXPECT_CONTAINS(found.status().message(), "CUDA graph");
  } else {
    EXPECT_CONTAINS(Must(found).kernel, "Scatter");
  }
}

TEST_P(Diagnose, NamesNothingWithoutAFault) {
  EXPECT_CONTAINS(RerunFaulty("none").status().message(), "no kernel fault");
  EXPECT_EQ(outcome_.exit_code, 0);
}

TEST_P(Diagnose, NamesAKernelAmidTheFrameworkPyTorch) {
  ExpectWildWriteAmid("torch", "print(torch.ones(8, device='cuda').sum().item())");
}

TEST_P(Diagnose, NamesAKernelAmidTheFrameworkJax) {
  ExpectWildWriteAmid("jax", "print(float(jax.numpy.ones(8).sum()))");
}

INSTANTIATE_TEST_SUITE_P(With, Diagnose, ::testing::Values("sanitizer", "trace"),
                         [](const auto& means) { return means.param; });

}  // namespace
}  // namespace relight::test
