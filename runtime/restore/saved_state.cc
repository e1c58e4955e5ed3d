#include "runtime/restore/saved_state.h"

#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/state/gpu_staging.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

class SavedSnapshot final : public SavedState {
 public:
  SavedSnapshot(StateView view, const Slot& slot)
      : view_(std::move(view)), holder_(slot.gpu()), loaded_(view_.size()) {
    if (!slot.rescued()) return;
    pieces_ = slot.buffer()->memory->get();
    unloaded_.resize(pieces_->size() / pieces_->piece_bytes());
    for (int i = 0; i < view_.size(); ++i) ForPieces(i, [&](size_t piece) { ++unloaded_[piece]; });
  }

  const pb::State& state() const override { return view_.state; }

  absl::Status Verify() override {
    std::vector<Target> nowhere;
    nowhere.reserve(view_.size());
    for (int i = 0; i < view_.size(); ++i) nowhere.push_back({i, {}});
    return Copy(nowhere, holder_);
  }

  absl::Status Load(const std::vector<Target>& targets, Gpu* gpu) override {
    ASSIGN_OR_RETURN(const std::vector<Target> rest, NotInPlace(targets, gpu));
    RETURN_IF_ERROR(Copy(rest, gpu != nullptr ? gpu : holder_));
    for (const Target& target : rest) {
      if (!target.to.on_gpu || loaded_[target.entry]) continue;
      loaded_[target.entry] = true;
      ForPieces(target.entry, [&](size_t piece) { --unloaded_[piece]; });
    }
    return absl::OkStatus();
  }

  void ReleaseLoaded() override {
    for (size_t piece = 0; piece < unloaded_.size(); ++piece) {
      if (unloaded_[piece] == 0) pieces_->Release(piece);
    }
  }

 private:
  void ForPieces(int entry, absl::FunctionRef<void(size_t)> visit) const {
    const Region& region = view_.regions[entry];
    if (pieces_ == nullptr || !region.on_gpu || region.bytes == 0) return;
    const uint64_t begin = region.data - pieces_->data();
    const uint64_t last = (begin + region.bytes - 1) / pieces_->piece_bytes();
    for (uint64_t piece = begin / pieces_->piece_bytes(); piece <= last; ++piece) visit(piece);
  }

  // A second restore finds most of the state as the first left it, and a sum is quicker than a
  // copy.
  absl::StatusOr<std::vector<Target>> NotInPlace(const std::vector<Target>& targets,
                                                 Gpu* gpu) const {
    std::vector<Target> rest;
    std::vector<Target> again;
    std::vector<Move> looks;
    for (const Target& target : targets) {
      const bool was_loaded = loaded_[target.entry] && target.to.on_gpu;
      (was_loaded ? again : rest).push_back(target);
      if (was_loaded) looks.push_back({target.to, {}});
    }
    if (looks.empty()) return rest;
    ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(gpu, looks));
    for (size_t i = 0; i < again.size(); ++i) {
      if (scans[i].sum != view_.regions[again[i].entry].sum) rest.push_back(again[i]);
    }
    return rest;
  }

  absl::Status Copy(const std::vector<Target>& targets, Gpu* gpu) const {
    std::vector<Move> moves;
    moves.reserve(targets.size());
    bool released = false;
    for (const Target& target : targets) {
      moves.push_back({view_.regions[target.entry], target.to});
      ForPieces(target.entry, [&](size_t piece) { released |= !pieces_->Has(piece); });
    }
    if (released)
      return absl::DataLossError("its memory was released, and the trainer has changed it");
    ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(gpu, moves));
    for (size_t i = 0; i < moves.size(); ++i) {
      if (scans[i].sum != moves[i].from.sum)
        return ChecksumError(state().entries(targets[i].entry));
    }
    return absl::OkStatus();
  }

  StateView view_;
  Gpu* holder_;
  std::vector<bool> loaded_;  // By entry: into GPU memory.
  ExportedMemory* pieces_ = nullptr;
  std::vector<int> unloaded_;  // By piece: the entries in it that have not been.
};

absl::Status LoadFrom(Reader& reader, const std::vector<SavedState::Target>& targets, Gpu* gpu) {
  std::vector<int> entries;
  std::vector<const Region*> places(reader.state().entries_size());
  entries.reserve(targets.size());
  for (const SavedState::Target& target : targets) {
    entries.push_back(target.entry);
    places[target.entry] = &target.to;
  }
  return ReadInto(places, gpu, [&](Sink sink, Staging& staging) {
    return reader.ReadAll(entries, sink, staging);
  });
}

class SavedCheckpoint final : public SavedState {
 public:
  SavedCheckpoint(Reader own, std::optional<Reader> first)
      : own_(std::move(own)), first_(std::move(first)) {
    if (!first_) return;
    joined_ = own_.state();
    joined_.set_frozen_id(first_->state().frozen_id());
    absl::flat_hash_set<std::string_view> names;
    for (const pb::Entry& entry : own_.state().entries()) names.insert(entry.name());
    for (int i = 0; i < first_->state().entries_size(); ++i) {
      const pb::Entry& entry = first_->state().entries(i);
      if (entry.sharing() != pb::Entry::REPLICATED || names.contains(entry.name())) continue;
      replicated_.push_back(i);
      *joined_.add_entries() = entry;
    }
  }

  const pb::State& state() const override { return first_ ? joined_ : own_.state(); }

  absl::Status Verify() override {
    RETURN_IF_ERROR(own_.Verify());
    const auto discard = [](int, uint64_t, std::string_view) { return absl::OkStatus(); };
    return first_ ? first_->ReadAll(replicated_, discard) : absl::OkStatus();
  }

  absl::Status Load(const std::vector<Target>& targets, Gpu* gpu) override {
    const int own_count = own_.state().entries_size();
    std::vector<Target> own;
    std::vector<Target> replicated;
    for (const Target& target : targets) {
      if (target.entry < own_count) {
        own.push_back(target);
      } else {
        replicated.push_back({replicated_[target.entry - own_count], target.to});
      }
    }
    RETURN_IF_ERROR(LoadFrom(own_, own, gpu));
    return first_ ? LoadFrom(*first_, replicated, gpu) : absl::OkStatus();
  }

 private:
  Reader own_;
  std::optional<Reader> first_;
  pb::State joined_;
  std::vector<int> replicated_;  // Among the entries of `first_`.
};

}  // namespace

absl::Status ReadInto(const std::vector<const Region*>& places, Gpu* gpu,
                      absl::FunctionRef<absl::Status(Sink, Staging&)> read) {
  const auto sink = [&](int entry, uint64_t offset, std::string_view bytes) {
    char* to = places[entry]->data + offset;
    if (places[entry]->on_gpu)
      return QueueToGpu(to, bytes.data(), bytes.size(), gpu->side_stream());
    std::memcpy(to, bytes.data(), bytes.size());
    return absl::OkStatus();
  };
  if (gpu == nullptr) {
    Staging staging;
    return read(sink, staging);
  }
  const auto use = gpu->Use();
  GpuStaging staging(*gpu, gpu->side_stream());
  absl::Status status = read(sink, staging);
  RETURN_IF_ERROR(staging.Await());
  return status;
}

absl::StatusOr<std::unique_ptr<SavedState>> OpenSnapshot(const Slot& slot) {
  ASSIGN_OR_RETURN(StateView view, slot.View());
  return std::make_unique<SavedSnapshot>(std::move(view), slot);
}

std::unique_ptr<SavedState> OpenCheckpoint(Reader own, std::optional<Reader> first) {
  return std::make_unique<SavedCheckpoint>(std::move(own), std::move(first));
}

}  // namespace relight
