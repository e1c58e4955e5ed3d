#include "runtime/device/overlap.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "base/thread.h"
#include "runtime/cuda/memory/pointers.h"

namespace relight {
namespace {

PointerInfo At(uint64_t address) {
  return Locate(reinterpret_cast<const void*>(address)).value_or(PointerInfo());
}

}  // namespace

Overlap::Overlap(Gpu& gpu, const SnapshotOrder& order)
    : records(order.pin.ForGpu(order.records)),
      commit(order.pin.ForGpu(order.commit)),
      ticket(order.ticket) {
  std::vector<ByteCopy> copies;
  for (int i = 0; i < order.state.size(); ++i) {
    const Region& region = order.state.regions[i];
    if (!region.late || order.state.IsAlias(i)) continue;
    spans_.push_back({Address(region.data), 0, region.bytes, 0, 0, static_cast<uint32_t>(i), 0, 0});
    unguarded_ = unguarded_ || At(Address(region.data)).allocation == 0;
    if (order.late != SnapshotOrder::kOverlapped) continue;
    copies.push_back({order.device_area + region.offset, region.data, region.bytes});
  }
  if (copies.empty()) return;
  thread_ = StartThread("relight-overlap", [this, &gpu, copies = std::move(copies)] {
    const auto use = gpu.Use();
    queued_ = FeedToHost(copies, gpu.side_stream(), [this] { return !given_up_; });
  });
}

Overlap::~Overlap() {
  given_up_ = true;
  AwaitQueued();
}

bool Overlap::AreAllocated() const {
  return absl::c_all_of(spans_, [](const Span& span) {
    const PointerInfo where = At(span.from);
    return where.on_gpu() && where.bytes_left >= span.bytes;
  });
}

bool Overlap::AwaitQueued() {
  if (thread_.joinable()) thread_.join();
  return queued_.ok();
}

}  // namespace relight
