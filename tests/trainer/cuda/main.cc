// The trainer of the GPU tests. It keeps its run in ./run. Beside the settings in model.h:
//
//   steps=N, wait_every=N     how long it trains, and how far the host may run ahead
//   ignore, spin, throw, exit what it does about a CUDA error, in place of Relight's checks
//   fault=STEP                an illegal access there, the first time only; may be repeated
//   await_standby, damage     before that fault, wait for a standby or damage the newest snapshot
//   bad_batch=STEP            an illegal access there, every time
//   omit=STEP                 leaves that batch out
//   stall=STEP                never finishes that step
//   healthy_errors=STEP       makes two calls there that fail and leave the context alive
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "tests/trainer/cuda/damage.h"
#include "tests/trainer/cuda/errors.h"
#include "tests/trainer/cuda/model.h"

namespace relight::test {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr char kStandbyReady[] = "standby-ready";

bool Within15Seconds(const std::function<bool()>& condition) {
  for (int i = 0; i < 1500; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(milliseconds(10));
  }
  return false;
}

bool FirstTimeAt(int64_t step) { return fs::create_directory("fault-" + std::to_string(step)); }

void PrepareFault(const Settings& settings, const Model& model, int64_t step) {
  if (settings.Has("await_standby")) {
    if (!Within15Seconds([] { return fs::remove(kStandbyReady); }))
      std::cout << "no standby came\n";
    std::this_thread::sleep_for(milliseconds(300));  // It has yet to tell the supervisor.
  }
  if (settings.Has("damage")) {
    std::cout << "damaged " << DamageCopiesOf(model.weights()) << " snapshot\n";
  }
  std::cout << "planting a fault in step " << step << "\n";
}

void MakeHealthyErrors(cudaStream_t stream) {
  try {
    void* memory = nullptr;
    RELIGHT_CHECK(cudaMalloc(&memory, size_t{1} << 42));
  } catch (const CudaError& error) {
    std::cout << "the allocation gave " << error.status() << ": " << error.what() << "\n";
  }
  try {
    RELIGHT_CHECK(QueueDelay(stream, 1, /*threads=*/4096));
  } catch (const CudaError& error) {
    std::cout << "the launch gave " << error.status() << ": " << error.what() << "\n";
  }
}

void DoStep(const Settings& settings, Model& model, Run& run, int64_t step) {
  if (settings.Has("omit", step)) return model.SkipBatch();
  if (settings.Has("healthy_errors", step)) MakeHealthyErrors(model.stream());
  if (settings.Has("stall", step)) {
    model.Wait();
    std::cout << "stalled\n";
    std::this_thread::sleep_for(std::chrono::minutes(2));
  }
  const bool fault = settings.Has("fault", step) && FirstTimeAt(step);
  if (fault) PrepareFault(settings, model, step);
  model.Step(run, step, fault || settings.Has("bad_batch", step));

  if (fault && settings.Has("spin") &&
      !Within15Seconds([&] { return cudaStreamQuery(model.stream()) == cudaSuccess; })) {
    std::cout << "lingered with a dead context\n";
  }
  if (step % settings.Number("wait_every", 4) == 0) model.Wait();
}

void Train(const Settings& settings) {
  if (settings.Has("ignore") || settings.Has("spin")) on_error = OnError::kIgnore;
  if (settings.Has("throw")) on_error = OnError::kThrow;
  if (settings.Has("exit")) on_error = OnError::kExit;
  std::cout << std::unitbuf << "scatters at kernels.cu:" << ScatterLine() << "\n";

  Model model(settings, settings.Has("frozen") && WillResume("run"));
  Run run("run", model.stream());
  model.Track(run);
  run.OnSkip([&](int64_t) { model.SkipBatch(); });
  if (IsStandby()) {
    model.Step(run, 1, false);
    model.Wait();
    std::ofstream(kStandbyReady).flush();
  }
  for (const int64_t step : run.Steps(settings.Number("steps", 100))) {
    if (step % 20 == 0) std::cout << "step " << step << "\n";
    DoStep(settings, model, run, step);
  }
  const uint64_t digest = model.Digest();
  std::cout << "state digest " << std::hex << digest << "\n";
}

}  // namespace
}  // namespace relight::test

int main(int argc, char** argv) {
  relight::Supervise(argc, argv);
  relight::test::Train({argc, argv});
}
