#include "runtime/state/liveness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/status_macros.h"
#include "runtime/cuda/memory/pointers.h"

namespace relight {
namespace {

constexpr int64_t kFreeNs = 1'000'000'000;
constexpr uint64_t kBeginningBytes = 16;  // What an allocator writes into a freed block.

std::string Beginnings(TrackedState& tracked) {
  std::string bytes;
  for (const StateView* view : {&tracked.changing(), &tracked.frozen()}) {
    for (const Region& region : view->regions) {
      if (!region.on_gpu) bytes.append(region.data, std::min(region.bytes, kBeginningBytes));
    }
  }
  return bytes;
}

}  // namespace

bool IsMapped(const Region& region) {
  if (region.bytes == 0) return true;
  if (region.on_gpu) return Locate(region.data).value_or(PointerInfo()).on_gpu();
  const uintptr_t lead = reinterpret_cast<uintptr_t>(region.data) % getpagesize();
  return msync(region.data - lead, region.bytes + lead, MS_ASYNC) == 0;
}

absl::Status Liveness::Note(TrackedState& tracked) {
  version_ = 0;
  const int64_t now_ns = MonotonicNanos();
  if (spent_ns_ > kFreeNs + (now_ns - began_ns_) / 1000) return absl::OkStatus();
  RETURN_IF_ERROR(tracked.Gather());
  beginnings_ = Beginnings(tracked);
  version_ = tracked.version();
  spent_ns_ += MonotonicNanos() - now_ns;
  return absl::OkStatus();
}

bool Liveness::Holds(TrackedState& tracked) const {
  const auto is_mapped = [](const StateView& view) {
    return std::all_of(view.regions.begin(), view.regions.end(), IsMapped);
  };
  return version_ == tracked.version() && is_mapped(tracked.changing()) &&
         is_mapped(tracked.frozen()) && beginnings_ == Beginnings(tracked);
}

}  // namespace relight
