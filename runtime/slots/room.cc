#include "runtime/slots/room.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "base/message.h"

namespace relight {
namespace {

constexpr uint64_t kLeastGpuHeadroom = 512 << 20;
constexpr int kMpsEnabled = 133;  // CU_DEVICE_ATTRIBUTE_MPS_ENABLED, from CUDA 12.3 on.

uint64_t Less(uint64_t amount, uint64_t taken) { return amount - std::min(amount, taken); }

}  // namespace

uint64_t GpuHeadroom(const Gpu& gpu) {
  return std::max<uint64_t>(kLeastGpuHeadroom, gpu.memory().value_or(Gpu::Memory()).total / 20);
}

uint64_t GpuRoom(const Gpu& gpu) {
  return Less(gpu.memory().value_or(Gpu::Memory()).free, GpuHeadroom(gpu));
}

// Most of it is its threads' stacks. An H200's context takes 530 MB.
uint64_t ContextBytes(const Gpu& gpu) {
  const uint64_t processors = gpu.Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return (128 + 4 * processors) << 20;
}

uint64_t UsedGpuBytes(const Gpu& gpu, uint64_t our_bytes) {
  const Gpu::Memory memory = gpu.memory().value_or(Gpu::Memory());
  return Less(memory.total - memory.free, our_bytes);
}

std::string StandbyObstacle(const Gpu* gpu, uint64_t our_gpu_bytes) {
  const auto lack = [](const char* memory, uint64_t needed, uint64_t room) {
    return needed <= room ? ""
                          : absl::StrCat("it would take ", FormatBytes(needed), " of ", memory,
                                         " memory, and ", FormatBytes(room), " can be spared");
  };
  if (gpu != nullptr) {
    if (gpu->Attribute(kMpsEnabled) != 0 || std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr) {
      return "under MPS a fault reaches other processes too";
    }
    if (gpu->Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT) {
      return "the GPU is in exclusive compute mode";
    }
    std::string obstacle = lack("GPU", UsedGpuBytes(*gpu, our_gpu_bytes), GpuRoom(*gpu));
    if (!obstacle.empty()) return obstacle;
  }
  return lack("host", OwnHostBytes(), HostRoom());
}

}  // namespace relight
