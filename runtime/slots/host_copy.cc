#include "runtime/slots/host_copy.h"

#include <chrono>
#include <cstring>
#include <thread>

#include "base/status_macros.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

// Polling, where the driver's own wait would spin on a core that the trainer needs.
void Pause() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

}  // namespace

absl::Status AwaitMark(const Slot& slot, const std::function<bool()>& go_on) {
  while (true) {
    const bool settled = slot.settled_ticket == slot.label().ticket;
    if (slot.IsMarked()) return absl::OkStatus();
    if (settled || !go_on()) return absl::AbortedError("the snapshot was not committed");
    Pause();
  }
}

absl::Status CopyToHost(const Slot& from, Slot& to, Gpu& gpu) {
  const SlotHeader::Label& source = from.label();
  to.Relabel(source);
  to.SetAwaitsSave(from.AwaitsSave());
  const SlotHeader::Label& target = to.label();

  const auto use = gpu.Use();
  CUstream stream = gpu.background_stream();
  RETURN_IF_ERROR(QueueToHost(to.data() + target.device_area, (*from.buffer()->memory)->data(),
                              source.device_bytes, stream));
  std::memcpy(RecordsOf(to.data()), RecordsOf(from.data()), source.entries * sizeof(EntryRecord));
  std::memcpy(to.data() + target.state_offset, from.data() + source.state_offset,
              source.state_bytes);
  std::memcpy(to.data() + target.host_area, from.data() + source.host_area, source.host_bytes);
  RETURN_IF_ERROR(CU(cuStreamWriteValue64(stream, to.pin().ForGpu(&to.header().commit.mark),
                                          target.ticket, CU_STREAM_WRITE_VALUE_DEFAULT)));
  while (cu().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) Pause();
  // The trainer's own check says more of a dead context, so the report is left to it.
  if (!to.IsMarked()) return absl::AbortedError("the copy to host memory was not committed");
  return absl::OkStatus();
}

}  // namespace relight
