#include "runtime/run/drills.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/message.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

// Into every watched tensor, since a step may overwrite some of them.
absl::Status PlantNan(Device& device, TrackedState& tracked) {
  RETURN_IF_ERROR(tracked.Refresh());
  RETURN_IF_ERROR(device.Synchronize());
  RETURN_IF_ERROR(tracked.GatherScanned());
  const StateView& view = tracked.changing();
  bool planted = false;
  for (int i = 0; i < view.size(); ++i) {
    const Region& region = view.regions[i];
    if (!region.watched || region.bytes == 0) continue;
    planted = true;
    const size_t bytes = std::min<size_t>(region.bytes, sizeof(double));
    constexpr unsigned char kNanInEveryType = 0xff;
    if (!region.on_gpu) {
      std::memset(region.data, kNanInEveryType, bytes);
      continue;
    }
    const auto use = device.gpu()->Use();
    RETURN_IF_ERROR(CU(cuMemsetD8Async(Address(region.data), kNanInEveryType, bytes,
                                       device.gpu()->side_stream())));
  }
  if (!planted) Say("warning: cannot inject nan: no finite floating-point tensor is tracked");
  return device.Synchronize();
}

}  // namespace

Drills::Drills(const pb::ToWorker::Plan& plan) {
  for (const pb::Injection& injection : plan.injections())
    by_step_.emplace(injection.step(), injection);
}

absl::Status Drills::Fire(int64_t step, Link& link, Device& device, TrackedState& tracked) {
  while (const auto node = by_step_.extract(step)) {
    // A host that runs ahead would otherwise use up this drill on a context that is already dead.
    RETURN_IF_ERROR(device.Synchronize());
    pb::FromWorker request;
    *request.mutable_injecting() = node.mapped();
    RETURN_IF_ERROR(link.Request(request, nullptr).status());

    const std::string& kind = node.mapped().kind();
    if (kind == "kill") raise(SIGKILL);
    if (kind == "segv") WriteToUnmappedMemory();
    RETURN_IF_ERROR(kind == "nan" ? PlantNan(device, tracked) : device.Inject(kind));
    while (kind == "hang") pause();
  }
  return absl::OkStatus();
}

}  // namespace relight
