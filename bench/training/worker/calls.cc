#include "bench/training/worker/model.h"
#include "bench/training/worker/worker.h"

namespace relight::bench {
namespace {

constexpr int kCalls = 200'000;
constexpr int kLaunches = 2000;
constexpr int64_t kShortKernelCycles = 8000;  // About 5 microseconds.

}  // namespace

void TimeCalls(const Job& job, const std::string& folder) {
  const Stream stream;
  float* const state = Allocate(1);
  FillRandom(stream, state, 1, 0, 1);
  Run run(folder + "/run", stream);
  run.Track("state", state, {1});

  for (const int64_t step : run.Steps(job.steps)) {
    const auto time = [&](Record::Kind kind, int count, const auto& work) {
      stream.Synchronize();
      const double began = Now();
      for (int i = 0; i < count; ++i) work();
      stream.Synchronize();
      AppendRecord(folder, kind, step, (Now() - began) / count);
    };
    int device = 0;
    time(Record::kPlainCall, kCalls, [&] { cudaGetDevice(&device); });
    time(Record::kCheckedCall, kCalls, [&] { RELIGHT_CHECK(cudaGetDevice(&device)); });
    time(Record::kPlainLaunch, kLaunches, [&] { Spin(stream, kShortKernelCycles); });
    time(Record::kScopedLaunch, kLaunches, [&] {
      const Scope scope(stream, "short kernel");
      Spin(stream, kShortKernelCycles);
    });
  }
  AppendRecord(folder, Record::kDone, job.steps);
}

std::string DescribeGpu() {
  cudaDeviceProp gpu{};
  int driver = 0;
  RELIGHT_CHECK(cudaGetDeviceProperties(&gpu, 0));
  RELIGHT_CHECK(cudaDriverGetVersion(&driver));
  return std::string(gpu.name) + ", " + std::to_string(gpu.totalGlobalMem >> 20) +
         " MiB, driver for CUDA " + std::to_string(driver / 1000) + "." +
         std::to_string(driver % 1000 / 10);
}

}  // namespace relight::bench
