#include "tests/cli/doctor/findings.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

class Doctor : public ::testing::Test {
 protected:
  void SetUp() override {
    visit_ = RunDoctor({"--gpu-only"});
    if (Found(visit_.report, "problem gpu", "No GPU") && !Exists("/dev/nvidiactl")) {
      GTEST_SKIP() << "no GPU";
    }
    ASSERT_FALSE(visit_.report.gpus().empty());
  }

  static void ExpectToWork(const std::string& module, const std::string& title) {
    const std::string look = "import importlib.util as u; exit(not u.find_spec('" + module + "'))";
    if (RunCommand({"python3", "-c", look}).exit_code != 0) GTEST_SKIP() << "no " << title;
    const auto [exit_code, report] = RunDoctor({"--", "python3", "-c", "import " + module});
    EXPECT_EQ(exit_code, 0);
    EXPECT_FINDING(report, "ok runtime", title);
    EXPECT_FINDING(report, "ok cublas", title);
    EXPECT_FINDING(report, "ok cudnn", title);
  }

  DoctorRun visit_;
};

TEST_F(Doctor, PassesTheGpu) {
  EXPECT_EQ(visit_.exit_code, 0);
  EXPECT_FINDING(visit_.report, "ok gpu", "works");
  EXPECT_TRUE(Found(visit_.report, "ok ecc", "GPU 0") || Found(visit_.report, "note ecc", "GPU 0"))
      << "NVML and CUDA must agree on which GPU this is";
}

TEST_F(Doctor, MultipliesAndConvolvesWithABinarysLibraries) {
  const auto [exit_code, report] = RunDoctor({"--", Fixture("with_libraries")});
  EXPECT_EQ(exit_code, RunCommand({Fixture("with_libraries")}).exit_code);
  EXPECT_FINDING(report, "ok cublas", "libcublas.so");
  EXPECT_FINDING(report, "ok cudnn", "libcudnn.so");
}

TEST_F(Doctor, AgreesWithTheDriverOnAWrongArchitecture) {
  if (visit_.report.gpus(0).capability() == 75) GTEST_SKIP() << "it is the right one here";
  ASSERT_EQ(RunCommand({Fixture("for_turing")}).exit_code, 209) << "no kernel image";
  const auto [exit_code, report] = RunDoctor({"--", Fixture("for_turing")});
  EXPECT_EQ(exit_code, 78);
  EXPECT_FINDING(report, "problem architecture", "built for sm_75");
}

TEST_F(Doctor, PassesTheFrameworkPyTorch) { ExpectToWork("torch", "PyTorch"); }
TEST_F(Doctor, PassesTheFrameworkJax) { ExpectToWork("jax", "JAX"); }
TEST_F(Doctor, PassesTheFrameworkTensorFlow) { ExpectToWork("tensorflow", "TensorFlow"); }

}  // namespace
}  // namespace relight::test
