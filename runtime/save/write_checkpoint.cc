#include "runtime/save/write_checkpoint.h"

#include <unistd.h>

#include <csignal>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/cuda/memory/pin.h"
#include "runtime/logs/logs.h"
#include "runtime/state/gpu_staging.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// Feeds a checkpoint from a view, on any thread. A checkpoint's own checksums would vouch for
// whatever it was given, so this checks each entry against its region's sum on the way: DataLoss.
class ViewSource final : public Source {
 public:
  // `gpu` may be null if no region is on one.
  ViewSource(const StateView& view, Gpu* gpu) : view_(view), gpu_(gpu), sums_(view.size()) {
    if (gpu != nullptr) staging_.emplace(*gpu, gpu->background_stream());
  }

  absl::StatusOr<AlignedBuffer> Allocate(size_t bytes) override {
    return staging_ ? staging_->Allocate(bytes) : AllocateAligned(bytes);
  }

  absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) override {
    const Region& region = view_.regions[entry];
    const Piece piece{entry, offset, {into.data(), into.size()}};
    if (!region.on_gpu) {
      return Add(piece, CopyAndScan(region.data + offset, into.data(), into.size(), 0, offset).sum);
    }
    const auto use = gpu_->Use();
    queued_.push_back(piece);
    return QueueToHost(into.data(), region.data + offset, into.size(), gpu_->background_stream());
  }

  absl::Status Await() override {
    const std::vector<Piece> pieces = std::exchange(queued_, {});
    if (!pieces.empty()) RETURN_IF_ERROR(staging_->Await());
    for (const Piece& piece : pieces)
      RETURN_IF_ERROR(Add(piece, Checksum(piece.bytes, piece.offset)));
    return absl::OkStatus();
  }

  bool found_damage() const { return found_damage_; }

 private:
  struct Piece {
    int entry;
    uint64_t offset;
    std::string_view bytes;
  };

  absl::Status Add(const Piece& piece, uint64_t sum) {
    const Region& region = view_.regions[piece.entry];
    uint64_t& total = sums_[piece.entry];
    total = piece.offset == 0 ? sum : total + sum;
    if (piece.offset + piece.bytes.size() < region.bytes || total == region.sum) {
      return absl::OkStatus();
    }
    found_damage_ = true;
    queued_.clear();  // Their buffers go with the save.
    return ChecksumError(view_.state.entries(piece.entry));
  }

  const StateView& view_;
  Gpu* gpu_;
  std::optional<GpuStaging> staging_;
  std::vector<Piece> queued_;   // On their way from the GPU.
  std::vector<uint64_t> sums_;  // By entry, so far.
  bool found_damage_ = false;
};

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
  SyncLogs(store.dir(), view.state);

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
