#include <dlfcn.h>
#include <sys/stat.h>

#include <chrono>
#include <filesystem>

#include "recovery/diagnosis/cupti.h"
#include "recovery/diagnosis/means.h"
#include "tests/support/child.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

const std::vector<std::string> kCommand = {"python", "train.py"};

class Plan : public ::testing::Test {
 protected:
  Plan() {
    tools_.gpu = true;
    tools_.tracer = "/lib/librelight_trace.so";
    tools_.relight = "relight";
  }

  void InstallSanitizer(int exit_code) {
    tools_.sanitizer = dir_ / "compute-sanitizer";
    WriteFile(tools_.sanitizer, "#!/bin/sh\nexit " + std::to_string(exit_code));
    chmod(tools_.sanitizer.c_str(), 0755);
  }

  DiagnosticRerun Make(bool device_assert = false) {
    return PlanWith(tools_, kCommand, records_, device_assert);
  }

  std::string WhyNot() { return std::string(ReadDiagnosis(records_).status().message()); }

  ScratchDir dir_;
  std::string records_ = dir_ / "100%";
  DiagnosticTools tools_;
};

TEST_F(Plan, PrefersASanitizerThatWorks) {
  InstallSanitizer(0);
  const std::vector<std::string> words = Make().command;
  ASSERT_GT(words.size(), 3U);
  EXPECT_EQ(words.front(), tools_.sanitizer);
  EXPECT_EQ(words.end()[-3], "--log-file=" + dir_ / "100%%/sanitizer-%p");
  EXPECT_EQ(std::vector(words.end() - 2, words.end()), kCommand);
}

TEST_F(Plan, TracesWhereTheSanitizerFails) {
  InstallSanitizer(69);
  DiagnosticRerun rerun = Make();
  EXPECT_EQ(rerun.command, kCommand);
  EXPECT_EQ(rerun.environment["CUDA_INJECTION64_PATH"], tools_.tracer);
  EXPECT_EQ(rerun.environment["CUDA_LAUNCH_BLOCKING"], "1");
  EXPECT_EQ(rerun.environment["RELIGHT_TRACE_DIR"], records_);
}

TEST_F(Plan, TracesAnAssertUnlessTheUserChooses) {
  InstallSanitizer(0);
  EXPECT_EQ(Make(/*device_assert=*/true).command, kCommand);
  tools_.wanted = "sanitizer";
  EXPECT_EQ(Make(/*device_assert=*/true).command.front(), tools_.sanitizer);
  tools_.wanted = "trace";
  EXPECT_EQ(Make().command, kCommand);
  tools_.wanted = "gdb";
  EXPECT_TRUE(Make().environment.empty());
  EXPECT_CONTAINS(WhyNot(), "RELIGHT_DIAGNOSE_WITH is 'gdb'");
}

TEST_F(Plan, FallsBackOnBlockingLaunches) {
  tools_.tracer.clear();
  EXPECT_EQ(Make().environment, (Environment{{"CUDA_LAUNCH_BLOCKING", "1"}}));
  EXPECT_CONTAINS(WhyNot(), "install a compute-sanitizer");
}

TEST_F(Plan, ChangesNothingWithoutAGpu) {
  tools_.gpu = false;
  const DiagnosticRerun rerun = Make();
  EXPECT_EQ(rerun.command, kCommand);
  EXPECT_TRUE(rerun.environment.empty());
  EXPECT_CONTAINS(WhyNot(), "no GPU");
}

TEST_F(Plan, ClearsEarlierRecordsAndNothingElse) {
  WriteFile(records_ + "/trace-1", "kernel stale\n");
  WriteFile(records_ + "/notes.txt", "the user's");
  Make();
  EXPECT_CONTAINS(WhyNot(), "recorded nothing");
  EXPECT_TRUE(Exists(records_ + "/notes.txt"));
}

TEST(Tools, FindTheTracerOfAnInstallationThroughALink) {
  const ScratchDir dir;
  WriteFile(dir / "relight/bin/relight", "");
  WriteFile(dir / "relight/lib/librelight_trace.so", "");
  std::filesystem::create_symlink(dir / "relight/bin/relight", dir / "link");
  EXPECT_EQ(FindDiagnosticTools(dir / "link").tracer, dir / "relight/lib/librelight_trace.so");
}

class Reading : public ::testing::Test {
 protected:
  absl::StatusOr<Diagnosis> Read(const std::string& name, const std::string& record,
                                 const std::string& output = "") {
    WriteFile(dir_ / name, record);
    WriteFile(dir_ / "output", output);
    return ReadDiagnosis(dir_.path(), {dir_ / "absent", dir_ / "output"});
  }

  std::string WhyNot(const std::string& name, const std::string& record) {
    return std::string(Read(name, record).status().message());
  }

  ScratchDir dir_;
};

TEST_F(Reading, TakesTheSanitizersFirstReport) {
  const Diagnosis found = Must(Read("sanitizer-7", R"(========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at void Scatter<float>(T1 *, unsigned long)+0xa0 in faulty.cu:14
=========     by thread (1,0,0) in block (0,0,0)
=========     Access to 0x7fc5d8800000 is out of bounds
=========
========= Invalid __global__ read of size 4 bytes
=========     at Later()+0x10 in other.cu:1
)"));
  EXPECT_EQ(found.kernel, "void Scatter<float>(T1 *, unsigned long)");
  EXPECT_EQ(found.source_location, "faulty.cu:14");
  EXPECT_EQ(found.detail,
            "Invalid __global__ write of size 4 bytes by thread (1,0,0) in block (0,0,0): access "
            "to 0x7fc5d8800000 is out of bounds");
}

TEST_F(Reading, NamesTheKernelThatCalledTheFaultyFunction) {
  const Diagnosis found = Must(Read("sanitizer-7", R"(========= Invalid __global__ read
=========     at Load(float *)+0x20 in load.cuh:3
=========         Device Frame: Gather(float *)+0x90 in gather.cu:30
)"));
  EXPECT_EQ(found.kernel, "Gather(float *)");
  EXPECT_EQ(found.source_location, "load.cuh:3");
}

TEST_F(Reading, DoesWithoutLineInformationAndReadsCuda11) {
  EXPECT_EQ(Must(Read("sanitizer-7", "=========     at wild+0x20\n")).source_location, "");
  const Diagnosis old = Must(Read("sanitizer-7", "=========     at 0x70 in /a/k.cu:9:ns::K(int)"));
  EXPECT_EQ(old.kernel, "ns::K(int)");
  EXPECT_EQ(old.source_location, "/a/k.cu:9");
}

TEST_F(Reading, TakesAnAssertFromTheOutputEvenBehindAProgressBar) {
  const std::string log = "========= Warp assert\n=========     at __assertfail+0x19a0\n";
  std::string output;
  for (int i = 0; i < 2000; ++i) output += "\r 3/500 [00:01<02:00, 4it/s]";
  output +=
      "/src/k.cu:18: void Lookup(int): block: [1,0,0], thread: [2,0,0] Assertion `i` failed.\n";
  const Diagnosis found = Must(Read("sanitizer-7", log, output));
  EXPECT_EQ(found.kernel, "void Lookup(int)");
  EXPECT_EQ(found.source_location, "/src/k.cu:18");
  EXPECT_EQ(found.detail, "Assertion `i` failed in thread [2,0,0] of block [1,0,0]");
  EXPECT_CONTAINS(WhyNot("sanitizer-7", log), "did not say in which kernel");
}

TEST_F(Reading, DemanglesATraceAndAdmitsThatItsLineIsTheFirst) {
  const Diagnosis found =
      Must(Read("trace-7", "watching\nerror 716\nkernel _Z6Lookupi\nbegins /a/k.cu:3\n"));
  EXPECT_EQ(found.kernel, "Lookup(int)");
  EXPECT_EQ(found.source_location, "/a/k.cu:3");
  EXPECT_CONTAINS(found.detail, "a misaligned address (CUDA error 716); the line is where");
  EXPECT_EQ(Must(Read("trace-7", "error 700\nkernel f\n")).kernel, "f");
}

TEST_F(Reading, BlamesTheRankThatFaultedFirst) {
  WriteFile(dir_ / "trace-9", "error 700\nkernel cause\n");
  std::filesystem::last_write_time(
      dir_ / "trace-9", std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  EXPECT_EQ(Must(Read("trace-1", "error 719\nkernel effect\n")).kernel, "cause");
}

TEST_F(Reading, SaysWhyNoKernelIsNamed) {
  EXPECT_CONTAINS(ReadDiagnosis(dir_ / "absent").status().message(), "recorded nothing");
  EXPECT_CONTAINS(WhyNot("trace-7", "watching\n"), "no kernel faulted");
  EXPECT_CONTAINS(WhyNot("trace-7", "unable found no CUPTI\n"), "found no CUPTI");
  EXPECT_CONTAINS(WhyNot("trace-7", "error 700\ngraph\n"), "CUDA graph");
  std::filesystem::remove(dir_ / "trace-7");
  EXPECT_CONTAINS(WhyNot("sanitizer-7", "========= Error: Device not supported\n"),
                  "Device not supported. Set RELIGHT_DIAGNOSE_WITH=trace");
}

TEST_F(Reading, MakesDamagedRecordsShortAndPrintable) {
  ASSERT_EQ(mkfifo((dir_ / "trace-8").c_str(), 0600), 0);
  const Diagnosis found = Must(Read("trace-7", "kernel \x1b[2J\xff" + std::string(1 << 20, 'x')));
  EXPECT_EQ(found.kernel.substr(0, 11), "\\x1b[2J\uFFFDx");
  EXPECT_LT(found.kernel.size(), 1100U);
}

// Plays `calls` to the real tracer through a fake CUPTI, in a child: a tracer reports only once.
absl::StatusOr<Diagnosis> Trace(const std::vector<cupti::Call>& calls) {
  const ScratchDir dir;
  const auto play = [&] {
    setenv("RELIGHT_TRACE_DIR", dir.path().c_str(), 1);
    void* fake = dlopen(Built("tests/recovery/diagnosis/libcupti.so.13").c_str(), RTLD_NOW);
    void* tracer = dlopen(Built("recovery/diagnosis/librelight_trace.so").c_str(), RTLD_NOW);
    reinterpret_cast<int (*)()>(dlsym(tracer, "InitializeInjection"))();
    auto* send = reinterpret_cast<void (*)(const cupti::Call*)>(dlsym(fake, "SendDriverCall"));
    for (const cupti::Call& call : calls) send(&call);
    _exit(0);
  };
  EXPECT_EXIT(play(), ::testing::ExitedWithCode(0), "");
  return ReadDiagnosis(dir.path());
}

cupti::Call Returned(const char* function, const int& result, const char* kernel = nullptr) {
  return {1, function, nullptr, &result, kernel};
}

constexpr int kFine = 0;
constexpr int kOutOfMemory = 2;
constexpr int kIllegalAddress = 700;

TEST(Tracer, BlamesTheFirstLaunchThatFaults) {
  const auto found =
      Trace({Returned("cuLaunchKernel", kFine, "before"), Returned("cuMemAlloc_v2", kOutOfMemory),
             Returned("cuLaunchKernelEx", kIllegalAddress, "guilty"),
             Returned("cuLaunchKernel", kIllegalAddress, "after")});
  EXPECT_EQ(Must(found).kernel, "guilty");
}

TEST(Tracer, BlamesTheLastLaunchWhenAnotherCallSeesTheFault) {
  const auto found = Trace({Returned("cuLaunchKernel", kFine, "guilty"),
                            Returned("cuStreamSynchronize", kIllegalAddress)});
  EXPECT_EQ(Must(found).kernel, "guilty");
}

TEST(Tracer, BlamesNoKernelForAGraph) {
  const auto found = Trace(
      {Returned("cuLaunchKernel", kFine, "captured"), Returned("cuGraphLaunch", kIllegalAddress)});
  EXPECT_CONTAINS(found.status().message(), "CUDA graph");
}

}  // namespace
}  // namespace relight::test
