#include "tests/cli/doctor/findings.h"

#include "cli/doctor/findings/checks.h"
#include "cli/doctor/findings/report.h"
#include "google/protobuf/text_format.h"
#include "tests/support/testing.h"

namespace relight::doctor {
namespace {

constexpr char kT4[] = R"(
  driver { installed: true cuda_version: 12040 }
  gpus { name: "T4" uuid: "a" capability: 75 }
  trials { subject: "GPU 0" result: PASSED }
)";

Facts Parse(const std::string& text) {
  Facts facts;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &facts));
  return facts;
}

Report Evaluated(const std::string& text) {
  Report report = Evaluate(Parse(text));
  for (const Finding& finding : report.findings()) {
    EXPECT_TRUE(finding.severity() < Finding::WARNING || !finding.fix().empty())
        << "no fix for: " << finding.summary();
  }
  return report;
}

Report OnT4(const std::string& text) { return Evaluated(kT4 + text); }

// A binary with this device code.
std::string App(const std::string& code) {
  return "launch { binary: 'app' } programs { name: 'app' kernel_files: ['app', 'libk.so'] }"
         "code { path: 'app' " +
         code + "}";
}

bool AllIsWell(Report report) {
  Abridge(report);
  return report.ok() && report.findings().empty();
}

TEST(Targets, FollowCudasRulesOfCompatibility) {
  EXPECT_EQ(FitOf("sm_80", 86), Fit::kMachineCode);
  EXPECT_EQ(FitOf("sm_86", 80), Fit::kNone);
  EXPECT_EQ(FitOf("sm_89", 90), Fit::kNone);
  EXPECT_EQ(FitOf("sm_100", 120), Fit::kNone);
  EXPECT_EQ(FitOf("compute_75", 120), Fit::kPtx);
  EXPECT_EQ(FitOf("compute_80", 75), Fit::kNone);
  EXPECT_EQ(FitOf("sm_90a", 90), Fit::kMachineCode);
  EXPECT_EQ(FitOf("sm_100a", 103), Fit::kNone);
  EXPECT_EQ(FitOf("compute_90a", 100), Fit::kNone);
  EXPECT_EQ(FitOf("sm_100f", 103), Fit::kMachineCode);
  EXPECT_EQ(FitOf("compute_100f", 120), Fit::kNone);
  for (const char* other : {"", "sm_", "gfx90a", "sm_99999999999"}) {
    EXPECT_EQ(FitOf(other, 90), Fit::kNone);
  }
}

TEST(Evaluate, FitsItsAdviceToWhyNoRunCanStart) {
  const auto failing = [](const std::string& detail) {
    return OnT4("trials { kind: RUN result: FAILED detail: '" + detail + "' }");
  };
  EXPECT_FINDING(failing("CUDA error 209"), "problem relight", "sm_60");
  EXPECT_FINDING(failing("CUDA error 222"), "problem relight", "driver is too old");
  EXPECT_FINDING(failing("it cannot map host memory"), "problem relight", "pinned");
  EXPECT_FINDING(failing("CUDA error 999"), "problem relight", "Reset the GPU");
  EXPECT_FINDING(OnT4("trials { kind: RUN result: BUSY }"), "warning relight", "Wait for");
}

TEST(Evaluate, SaysWhyThereIsNoGpu) {
  EXPECT_FINDING(Evaluated(""), "warning gpu", "no NVIDIA driver");
  EXPECT_FINDING(Evaluated("driver { card_on_bus: true }"), "warning gpu", "--gpus all");
  EXPECT_FINDING(Evaluated("driver { installed: true error: '(100)' mask: '' }"), "warning gpu",
                 "CUDA_VISIBLE_DEVICES is ''");
  EXPECT_FINDING(Evaluated("driver { installed: true error: '(34)' }"), "problem driver", "stub");
  EXPECT_FINDING(Evaluated("driver { installed: true error: '(999)' }"), "problem gpu", "reboot");
  EXPECT_FINDING(Evaluated("monitor { error: 'nvmlInit (18)' }"), "warning driver", "Reboot");
  EXPECT_FINDING(Evaluated("monitor { cards { index: 3 error: '(15)' } }"), "warning gpu", "GPU 3");
}

TEST(Evaluate, NoGpuFailsOnlyTheCheckOfTheGpu) {
  EXPECT_EQ(ExitCodeFor(Evaluate({})), 0);
  EXPECT_EQ(ExitCodeFor(EvaluateGpusOnly({})), 69);
}

TEST(Evaluate, WeighsMemoryErrors) {
  const auto card = [](const std::string& state) {
    return OnT4("monitor { cards { uuid: 'a' " + state + " } }");
  };
  EXPECT_FINDING(card("uncorrected_errors: 0"), "ok ecc", "no uncorrectable");
  EXPECT_FINDING(card(""), "note ecc", "does not report");
  EXPECT_FINDING(card("uncorrected_errors: 2"), "warning ecc", "reset: 2");
  EXPECT_FINDING(card("remap_pending: true"), "warning ecc", "remap");
  EXPECT_EQ(ExitCodeFor(card("retirement_pending: true")), 69);
  EXPECT_EQ(ExitCodeFor(card("remap_failed: true")), 69);
  EXPECT_TRUE(AllIsWell(OnT4("monitor { cards { uuid: 'not ours' remap_failed: true } }")));
}

TEST(Evaluate, ADriverRunsItsOwnMajorVersionAndOlderOnes) {
  const auto torch = [](const std::string& about) {
    return OnT4("programs { name: 'PyTorch' framework: true " + about + " }");
  };
  EXPECT_TRUE(AllIsWell(torch("cuda_version: 11080")));
  EXPECT_TRUE(AllIsWell(torch("cuda_version: 12080")));
  EXPECT_FINDING(torch("cuda_version: 13000"), "problem runtime",
                 "uses CUDA 13.0, but the driver supports only CUDA 12.4. Update the driver to "
                 "release 580");
  EXPECT_FINDING(torch("loaded: '/lib/libcudart.so.13.0.96'"), "problem runtime", "CUDA 13.0");
  EXPECT_EQ(ExitCodeFor(OnT4(App("units { targets: 'sm_75' } cuda_version: 13000"))), 78);
}

TEST(Evaluate, ABinaryNeedsCodeForTheGpu) {
  EXPECT_TRUE(AllIsWell(OnT4(App("units { targets: ['sm_70', 'sm_90'] }"))));
  EXPECT_FINDING(OnT4(App("units { targets: ['sm_80', 'compute_80'] }")), "problem architecture",
                 "built for sm_80, compute_80, which the T4 (sm_75) cannot run. Rebuild it with "
                 "`nvcc -arch=sm_75`");
  EXPECT_FINDING(OnT4(App("units { targets: 'sm_75' } units { targets: 'sm_90' }")),
                 "warning architecture", "only for sm_90");
  EXPECT_FINDING(OnT4(App("error: 'it is cut short'")), "warning architecture", "cut short");
}

TEST(Evaluate, PtxNeedsADriverAsNewAsItsCompiler) {
  const std::string ptx = "units { targets: 'compute_70' } cuda_version: ";
  EXPECT_FINDING(OnT4(App(ptx + "12040")), "note architecture", "slows the first start");
  EXPECT_FINDING(OnT4(App(ptx + "12080")), "problem architecture", "only up to CUDA 12.4");
}

TEST(Evaluate, CodeThatMayGoUnusedGetsOnlyAWarning) {
  const std::string library = "code { path: 'libk.so' units { targets: 'sm_90' } }";
  EXPECT_FINDING(OnT4(App("units { targets: 'sm_75' }") + library), "warning architecture", "libk");
  EXPECT_FINDING(OnT4(App("") + library), "problem architecture", "libk");
  EXPECT_FINDING(OnT4("code { path: 'amp_C.so' units { targets: 'sm_80' } }"),
                 "warning architecture", "TORCH_CUDA_ARCH_LIST=7.5");
}

TEST(Evaluate, EachKindOfGpuIsHeldAgainstAFramework) {
  const Report report = OnT4(R"(gpus { index: 1 name: "RTX 5090" capability: 120 }
                                programs { name: "PyTorch" targets: ["sm_75", "sm_90"] })");
  EXPECT_FINDING(report, "ok architecture", "T4");
  EXPECT_FINDING(report, "problem architecture", "supports sm_120");
}

TEST(Evaluate, FindsMixturesInOneProcess) {
  const auto loads = [](const std::string& paths) {
    return OnT4("programs { name: 'app' loaded: [" + paths + "] }");
  };
  EXPECT_TRUE(AllIsWell(loads("'/a/libcudnn.so.8', '/a/libcudnn_ops_infer.so.8'")));
  EXPECT_FINDING(loads("'/a/libcudnn.so.8', '/b/libcudnn_cnn_train.so.8'"), "problem libraries",
                 "two copies, in /a and /b");
  EXPECT_FINDING(loads("'/a/libcudnn.so.8', '/b/libcudnn.so.9'"), "problem libraries",
                 "8 from /a; 9 from /b");
  EXPECT_FINDING(loads("'/a/libcublas.so.11', '/a/libcublas.so.12'"), "warning libraries", "mixed");
  EXPECT_FINDING(OnT4("trials { kind: CONVOLUTION result: PASSED"
                      "         loaded: ['/a/libcudnn.so.9', '/b/libcudnn_ops.so.9'] }"),
                 "problem libraries", "two copies");
}

TEST(Evaluate, FindsCopiesThatCompeteOnTheLoadPath) {
  const std::string own = "programs { name: 'app' loaded: '/pip/libcudnn.so.9' }";
  EXPECT_FINDING(OnT4(own + "copies { path: '/pip/libcudnn.so.9' source: PYTHON }"), "ok libraries",
                 "One copy");
  EXPECT_FINDING(OnT4(own + "copies { path: '/opt/libcudnn.so.9.1' source: LIBRARY_PATH }"),
                 "warning libraries", "2 copies of cuDNN");
  EXPECT_FINDING(OnT4(own + "copies { path: '/usr/libcudnn.so.8' source: SYSTEM }"),
                 "note libraries", "Mixed major versions of cuDNN");
}

TEST(Evaluate, AFrameworkNeedsItsCudnnOrALaterMinorVersion) {
  EXPECT_TRUE(AllIsWell(OnT4("programs { cudnn_built: 901 cudnn_loaded: 914 }")));
  EXPECT_FINDING(OnT4("programs { cudnn_built: 919 cudnn_loaded: 914 }"), "problem libraries",
                 "built with cuDNN 9.19 but loads 9.14");
  EXPECT_FALSE(OnT4("programs { cudnn_built: 809 cudnn_loaded: 901 }").ok());
}

TEST(Evaluate, AFailedTrialIsAProblemIfTheProgramUsesThatLibrary) {
  EXPECT_EQ(ExitCodeFor(OnT4("trials { kind: PRODUCT result: FAILED }")), 78);
  EXPECT_FINDING(OnT4("trials { kind: PRODUCT result: FAILED presumed: true }"), "warning cublas",
                 "failed");
  EXPECT_FINDING(OnT4("trials { kind: CONVOLUTION result: BUSY }"), "warning cudnn", "Free some");
  EXPECT_TRUE(AllIsWell(OnT4("trials { kind: CONVOLUTION result: ABSENT }")));
}

TEST(Evaluate, MeasuresRoomAgainstTheSizeOfACheckpoint) {
  const auto disk = [](const std::string& more) {
    return OnT4("disk { total_bytes: 90000000000 free_bytes: 5000000000 " + more + " }");
  };
  EXPECT_FINDING(disk("checkpoint_bytes: 1000000000"), "ok disk", "5.0 GB free");
  EXPECT_FINDING(disk("checkpoint_bytes: 3000000000"), "warning disk", "takes 3.0 GB");
  EXPECT_FINDING(disk("checkpoint_bytes: 6000000000"), "problem disk", "takes 6.0 GB");
  EXPECT_FINDING(disk("out_of_inodes: true"), "problem disk", "inodes");
  EXPECT_FINDING(disk("in_memory: true"), "warning disk", "--mirror");
  EXPECT_FINDING(OnT4("disk { total_bytes: 0 }"), "note disk", "does not say");
  EXPECT_FINDING(OnT4("shared_memory { total_bytes: 67108864 free_bytes: 67108864 }"),
                 "warning shared_memory", "--shm-size");
  EXPECT_FINDING(OnT4("unfinished { probe: 'room' how: 'hung' }"), "warning disk", "mount");
}

TEST(Format, ShowsEachFixAndObeysNoControlCharacter) {
  Report report = OnT4("launch { not_found: 'a\\033[2Jb' }");
  Abridge(report);
  EXPECT_EQ(Format(report),
            "problem  program: Found no program 'a\\x1b[2Jb' that can be run.\n"
            "         Fix: Check its spelling, its execute permission and PATH.\n"
            "The doctor found 1 problem and no warnings.\n");
}

}  // namespace
}  // namespace relight::doctor
