#include "runtime/save/write_checkpoint.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"
#include "runtime/state/view_source.h"

namespace relight {
namespace {

// While it lives, a write beyond `ulimit -f` fails instead of killing the trainer.
auto SurviveFileSizeLimit() {
  struct sigaction ignore{};
  struct sigaction before{};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGXFSZ, &ignore, &before);
  return absl::Cleanup([before] { sigaction(SIGXFSZ, &before, nullptr); });
}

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

  const auto survive = SurviveFileSizeLimit();
  ViewSource source(view, gpu);
  absl::Status saved = store.SaveWhereThereIsRoom(view.state, history, source).status();
  if (saved.ok() || source.found_damage()) return saved;
  return StorageError(saved.message());
}

absl::Status WriteFrozenSet(Store& store, uint64_t id, const StateView& view, Gpu* gpu) {
  const auto survive = SurviveFileSizeLimit();
  ViewSource source(view, gpu);
  return store.SaveFrozen(id, view.state, source);
}

}  // namespace relight
