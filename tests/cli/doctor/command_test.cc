// The real `relight doctor`, with a fake driver and fake frameworks.
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/cli/doctor/findings.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

namespace fs = std::filesystem;

class Doctor : public ::testing::Test {
 protected:
  Doctor() {
    for (const char* name : {"libcuda.so.1", "libnvidia-ml.so.1"}) Install("lib", name);
  }

  void Install(const std::string& folder, const std::string& name) {
    fs::create_directories(dir_ / folder);
    fs::create_symlink(Fixture("fake_nvidia.so"), dir_ / (folder + "/" + name));
  }

  std::string Script(const std::string& name, const std::string& text) {
    WriteFile(dir_ / name, text);
    chmod((dir_ / name).c_str(), 0755);
    return dir_ / name;
  }

  Environment With(const std::string& ailment) {
    return {{"LD_LIBRARY_PATH", dir_ / "lib:" + dir_ / "more"},
            {"PYTHONPATH", dir_ / "site-packages"},
            {"FAKE_GPU", ailment}};
  }

  ScratchDir dir_;
};

TEST_F(Doctor, SaysPlainlyThatThereIsNoGpu) {
  const Outcome outcome = RunCommand({Built("bin/relight"), "doctor"}, With("none"));
  EXPECT_EQ(outcome.exit_code, 0) << outcome.out;
  EXPECT_CONTAINS(outcome.out, "gpu: No GPU");
  EXPECT_CONTAINS(outcome.out, "disk: ");
  EXPECT_EQ(RunDoctor({"--gpu-only"}, {{"CUDA_VISIBLE_DEVICES", ""}}).exit_code, 69);
}

TEST_F(Doctor, PassesAHealthyGpu) {
  const auto [exit_code, report] = RunDoctor({"--gpu-only"}, With("nothing"));
  EXPECT_EQ(exit_code, 0);
  EXPECT_FINDING(report, "ok gpu", "GPU 0 (Fake H100, sm_90) works");
  EXPECT_FINDING(report, "ok driver", "580.1 supports CUDA 13.2");
  EXPECT_FINDING(report, "ok memory", "79.0 GB free of 80.0 GB");
}

TEST_F(Doctor, FailsABrokenGpu) {
  constexpr const char* kCases[][3] = {
      {"bit_flip", "problem gpu", "the result is wrong"},
      {"crash", "problem gpu", "killed by SIGABRT after printing: the fake's last words"},
      {"bad_memory", "problem ecc", "replaced"},
      {"mismatch", "problem driver", "(803)"},
  };
  for (const auto& [ailment, start, part] : kCases) {
    const auto [exit_code, report] = RunDoctor({"--gpu-only"}, With(ailment));
    EXPECT_EQ(exit_code, 69) << ailment;
    EXPECT_FINDING(report, start, part);
  }
}

TEST_F(Doctor, PassesNoGpuOnWhichARunCannotStart) {
  for (const auto& [ailment, part] : {std::pair("too_old", "CUDA error 209"),
                                      {"no_mapping", "cannot map"},
                                      {"lost_writes", "do not reach"}}) {
    const auto [exit_code, report] = RunDoctor({"--gpu-only"}, With(ailment));
    EXPECT_EQ(exit_code, 69) << ailment;
    EXPECT_FINDING(report, "problem relight", part);
  }
  EXPECT_EQ(RunDoctor({"--gpu-only"}, With("no_stream_writes")).exit_code, 0) << "a kernel writes";
}

TEST_F(Doctor, OutlivesADriverThatHangs) {
  const auto [exit_code, report] = RunDoctor({"--gpu-only", "--time-limit", "1"}, With("hang"));
  EXPECT_EQ(exit_code, 69);
  EXPECT_FINDING(report, "problem gpu", "did not finish within 1s");
}

TEST_F(Doctor, AFullGpuIsNotABrokenOne) {
  const auto [exit_code, report] = RunDoctor({"--gpu-only"}, With("full"));
  EXPECT_EQ(exit_code, 0);
  EXPECT_FINDING(report, "warning memory", "pid 4242 (78.0 GB)");
}

TEST_F(Doctor, StopsOnASignal) {
  const std::string python = Script("python", "#!/bin/sh\n: >\"$0.began\"\nexec sleep 300\n");
  Child child({Built("bin/relight"), "doctor", "--python", python}, With("none"));
  ASSERT_TRUE(Eventually([&] { return Exists(python + ".began"); }));
  child.Signal(SIGINT);
  EXPECT_EQ(child.Wait().exit_code, 130);
}

TEST_F(Doctor, BriefGivesOnlyWhatIsWrongWithABinary) {
  const Outcome outcome = RunCommand({Built("bin/relight"), "doctor", "--brief", "--dir",
                                      dir_ / "not/yet", "--", Fixture("for_turing"), "--json"},
                                     With("nothing"));
  EXPECT_EQ(outcome.exit_code, 78);
  EXPECT_CONTAINS(outcome.out, "built for sm_75, which the Fake H100 (sm_90) cannot run");
  EXPECT_CONTAINS(outcome.out, "Fix: Rebuild it with `nvcc -arch=sm_90`");
  EXPECT_LACKS(outcome.out, "ok   ");
  EXPECT_FALSE(Exists(dir_ / "not"));
}

TEST_F(Doctor, KnowsTheCudaVersionOfAStaticRuntime) {
  EXPECT_FINDING(RunDoctor({"--", Fixture("for_turing")}, With("old")).report, "problem runtime",
                 "supports only CUDA 11.4");
}

TEST_F(Doctor, NamesTheLibrariesThatABinaryLoadsOrLacks) {
  EXPECT_FINDING(RunDoctor({"--", Fixture("with_libraries")}, With("none")).report, "ok program",
                 "finds its libraries");
  std::string bytes = ReadFile(Fixture("with_libraries"));
  for (size_t at = 0; (at = bytes.find("libcudnn.so.", at)) != std::string::npos; ++at) {
    bytes[at + 12] = '1';
  }
  EXPECT_FINDING(RunDoctor({"--", Script("app", bytes)}, With("none")).report, "problem program",
                 "needs libcudnn.so.1");
}

TEST_F(Doctor, FindsTwoCopiesOnTheLoadPathAndTriesTheFirst) {
  Install("lib", "libcublas.so.12");
  Install("lib", "libcudnn.so.9");
  Install("more", "libcudnn.so.8");
  const auto [exit_code, report] = RunDoctor({}, With("nothing"));
  EXPECT_EQ(exit_code, 78);
  EXPECT_FINDING(report, "warning libraries", "Mixed major versions of cuDNN");
  EXPECT_FINDING(report, "ok cublas", dir_ / "lib/libcublas.so.12 is right");
  EXPECT_FINDING(report, "problem cudnn", "lib/libcudnn.so.9 failed: it lacks cudnnCreate");
  EXPECT_FINDING(RunDoctor({}, With("bad_product")).report, "problem cublas", "result is wrong");
}

TEST_F(Doctor, SeesThroughLaunchersAndTheirEnvironment) {
  const std::string app = Fixture("for_turing");
  const std::string srun = Script("srun", "#!/bin/sh\nexit 1\n");
  const std::vector<std::string> commands[] = {
      {"--", "timeout", "-s", "KILL", "10", "nice", app},
      {"--", srun, "-J", "test", "--exclusive", app, "true"},
      {"--", Script("wrapper", "#!/usr/bin/env " + app + "\r\n")},
  };
  for (const auto& command : commands) {
    EXPECT_FINDING(RunDoctor(command, With("none")).report, "note architecture", app);
  }
  EXPECT_FINDING(RunDoctor({"--", "env", "-u", "X", "FAKE_GPU=old", app}, With("none")).report,
                 "problem runtime", "11.4");
}

TEST_F(Doctor, SaysWhatItCannotFindAndRunsNothing) {
  const auto diagnose = [&](const std::string& program) {
    return RunDoctor({"--", program}, With("none")).report;
  };
  EXPECT_FINDING(diagnose(""), "problem program", "''");
  EXPECT_FINDING(diagnose("pyton"), "problem program", "'pyton'");
  EXPECT_FINDING(diagnose(Script("a.py", "#!/usr/bin/env pyton\n")), "problem program", "'pyton'");
  EXPECT_FINDING(diagnose(Script("loop", "#!" + dir_ / "loop")), "warning program", "Cannot tell");
  EXPECT_FINDING(diagnose(Script("job.sh", "#!/bin/sh\n: >\"$0.ran\"\n")), "warning program",
                 "--python EXE");
  EXPECT_FALSE(Exists(dir_ / "job.sh.ran"));
}

TEST_F(Doctor, LooksAtTheRunsFolder) {
  WriteFile(dir_ / "run/checkpoints/step-1/rank-0.safetensors", std::string(2500, 'x'));
  const Outcome outcome =
      RunCommand({Built("bin/relight"), "doctor", "--dir", dir_ / "run"}, With("none"));
  EXPECT_CONTAINS(outcome.out, "a checkpoint takes 2.5 kB");
  EXPECT_FINDING(RunDoctor({"--dir", Script("file", "") + "/run"}, With("none")).report,
                 "problem disk", "is not a folder");
}

// The fake packages come before any real ones.
class DoctorOfPython : public Doctor {
 protected:
  void SetUp() override {
    if (!Exists(kPython)) GTEST_SKIP() << "no " << kPython;
    Package("torch", R"(
from types import SimpleNamespace as Ns
print("a greeting with no newline", end="")
__version__ = "1.13"
version = Ns(cuda="11.7")
_C = Ns(_cuda_getArchFlags=lambda: "sm_70 sm_86",
        _cudnn=Ns(getCompileVersion=lambda: (8, 5, 0), getRuntimeVersion=lambda: (8, 2, 4)))
def ones(*shape, **where): raise RuntimeError("CUDA error: no kernel image\nis available")
nn = Ns(functional=Ns(conv2d=None))
)");
    Package("jax", "import os; os.abort()");
    Package("tensorflow", R"(
from types import SimpleNamespace as Ns
__version__ = "2.13"
sysconfig = Ns(get_build_info=lambda: dict(
    is_cuda_build=True, cuda_version="11.8", cuda_compute_capabilities=["sm_75", "compute_80"]))
config = Ns(set_soft_device_placement=lambda on: None)
)");
  }

  void Package(const std::string& name, const std::string& source) {
    WriteFile(dir_ / ("site-packages/" + name + "/__init__.py"), source);
  }

  static constexpr char kPython[] = "/usr/bin/python3";
};

TEST_F(DoctorOfPython, ExaminesEachFrameworkInAProcessOfItsOwn) {
  fs::copy_file(Fixture("for_turing"), dir_ / "site-packages/amp_C.so");
  const auto [exit_code, report] = RunDoctor({"--python", kPython}, With("nothing"));
  EXPECT_EQ(exit_code, 78);
  EXPECT_FINDING(report, "problem architecture", "PyTorch 1.13 was built for sm_70, sm_86");
  EXPECT_FINDING(report, "problem libraries", "built with cuDNN 8.5 but loads 8.2");
  EXPECT_FINDING(report, "problem cublas", "no kernel image is available");
  EXPECT_FINDING(report, "problem program", "`import jax` was killed by SIGABRT");
  EXPECT_FINDING(report, "note architecture", "TensorFlow 2.13 was built for sm_75, compute_80");
  EXPECT_FINDING(report, "warning architecture", "amp_C.so was built for sm_75");
}

TEST_F(DoctorOfPython, ExaminesOnlyTheFrameworkThatTheScriptImports) {
  const std::string script = Script("train.py", "from torch import nn\n");
  const std::string torchrun = Script(
      "torchrun", std::string("#!/bin/sh\n'''exec' \"") + kPython + "\" \"$0\" \"$@\"\n' '''\n");
  const auto [exit_code, report] =
      RunDoctor({"--", torchrun, "--standalone", script}, With("none"));
  EXPECT_FINDING(report, "note runtime", "PyTorch 1.13 uses CUDA 11.7");
  EXPECT_FALSE(Found(report, "problem program", "jax"));
}

TEST_F(DoctorOfPython, ReportsAnImportErrorAndABuildWithoutCuda) {
  Package("torch", "raise ImportError('libcudnn.so.8: cannot open \\udcff')");
  Package("jax", "__version__ = '0.4'");
  const doctor::Report report = RunDoctor({"--python", kPython}, With("nothing")).report;
  EXPECT_FINDING(report, "problem program", "PyTorch does not load: ImportError: libcudnn.so.8");
  EXPECT_FINDING(report, "warning program", "JAX 0.4 is installed without CUDA");
}

TEST_F(DoctorOfPython, ReportsAnInterpreterThatIsNone) {
  EXPECT_FINDING(RunDoctor({"--python", "true"}, With("none")).report, "problem program",
                 "without an answer");
  EXPECT_FINDING(RunDoctor({"--python", dir_ / "absent"}, With("none")).report, "problem program",
                 "Found no program");
}

}  // namespace
}  // namespace relight::test
