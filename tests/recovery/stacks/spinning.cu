// In its first attempt, a kernel of step 5 runs for 15 seconds.
#include <cuda_runtime.h>

#include <cstdlib>
#include <string>

#include "relight/cuda.hpp"

__device__ uint64_t Nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void Spin(uint64_t nanoseconds) {
  for (const uint64_t began = Nanoseconds(); Nanoseconds() - began < nanoseconds;) continue;
}

int main() {
  const bool hangs = std::getenv("RELIGHT_ATTEMPT") == std::string("1");
  const relight::Stream stream;
  int64_t sum = 0;
  relight::Run run("run", stream);
  run.Track("sum", sum);
  for (const int64_t step : run.Steps(10)) {
    for (const std::string name : {"forward", "attention", "backward"}) {
      const relight::Scope scope(stream, name.c_str());
      const bool is_long = hangs && step == 5 && name == "attention";
      stream.Launch(Spin, {1, 1}, uint64_t{is_long ? 15'000'000'000U : 0U});
    }
    stream.Synchronize();
    sum += step;
  }
}
