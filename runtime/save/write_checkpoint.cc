#include "runtime/save/write_checkpoint.h"

#include <unistd.h>

#include <utility>

#include "base/error.h"
#include "runtime/save/file_size_limit.h"
#include "runtime/state/view_source.h"

namespace relight {
namespace {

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

}  // namespace relight
