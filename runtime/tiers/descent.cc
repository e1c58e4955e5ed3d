#include "runtime/tiers/descent.h"

#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/state/view_source.h"
#include "runtime/tiers/file_size_limit.h"

namespace relight {
namespace {

// Polling, where the driver's own wait would spin on a core that the trainer needs.
void Pause() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

// Leaves out what rank 0 writes for all.
void CutToPart(StateView& view) {
  google::protobuf::RepeatedPtrField<pb::Entry> entries;
  std::vector<Region> regions;
  for (int i = 0; i < view.size(); ++i) {
    const pb::Entry& entry = view.state.entries(i);
    if (entry.sharing() == pb::Entry::REPLICATED) {
      if (!view.IsAlias(i))
        (*view.state.mutable_replicated_sums())[entry.name()] = view.regions[i].sum;
      if (view.state.rank() != 0) continue;
    }
    *entries.Add() = entry;
    regions.push_back(view.regions[i]);
  }
  view.state.mutable_entries()->Swap(&entries);
  view.regions = std::move(regions);
  if (const uint64_t frozen_id = view.state.frozen_id(); frozen_id != 0) {
    (*view.state.mutable_replicated_sums())["the frozen set"] = frozen_id;
    if (view.state.rank() != 0) view.state.clear_frozen_id();
  }
}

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

absl::Status WriteCheckpoint(Store& store, const pb::History& history, StateView view, Gpu* gpu) {
  auto& environment = *view.state.mutable_environment();
  char host[256] = {};
  if (gethostname(host, sizeof host - 1) == 0) environment["host"] = host;

  if (view.state.ranks() > 1) CutToPart(view);

  const SurviveFileSizeLimit survive;
  ViewSource source(view, gpu);
  absl::Status saved = store.SaveWhereThereIsRoom(view.state, history, source).status();
  if (saved.ok() || source.found_damage()) return saved;
  return StorageError(saved.message());
}

absl::Status WriteCheckpoint(Store& store, const pb::History& history, const Slot& slot) {
  ASSIGN_OR_RETURN(StateView view, slot.View());
  Gpu* gpu = slot.buffer() != nullptr ? &(*slot.buffer()->memory)->gpu() : nullptr;
  return WriteCheckpoint(store, history, std::move(view), gpu);
}

}  // namespace relight
