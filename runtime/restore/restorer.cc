#include "runtime/restore/restorer.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/strings/match.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/match.h"

namespace relight {
namespace {

void AppendEntries(const pb::State& from, pb::State& to) {
  to.mutable_entries()->MergeFrom(from.entries());
}

}  // namespace

absl::Status Restorer::TryEach(absl::FunctionRef<absl::Status()> attempt) {
  while (true) {
    absl::Status status;
    if (saved_ == nullptr) {
      ASSIGN_OR_RETURN(const std::optional<RestoreCandidate> next, candidates_.Next());
      if (!next) return candidates_.MayStartOver(options_.dir(), passed_over_);
      candidate_ = *next;
      status = Open();
    }
    if (status.ok()) status = attempt();
    if (status.ok() || ExitCodeOf(status, 0) != 0) return status;

    const std::string name = candidate_.Name();
    passed_over_.push_back(absl::StrContains(status.message(), name)
                               ? std::string(status.message())
                               : absl::StrCat(name, ": ", status.message()));
    if (candidate_.slot != nullptr) {
      damaged_slots_.push_back(candidate_.slot);
    } else {
      highest_checkpoint_passed_over_ =
          std::max(highest_checkpoint_passed_over_, candidate_.id.step());
    }
    saved_.reset();
    frozen_.reset();
    verified_ = false;
  }
}

absl::Status Restorer::Open() {
  if (candidate_.slot != nullptr) {
    ASSIGN_OR_RETURN(saved_, OpenSnapshot(*candidate_.slot));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, store_.Open(candidate_.checkpoint));
  saved_ = OpenCheckpoint(std::move(checkpoint.reader));
  if (checkpoint.frozen) frozen_ = OpenCheckpoint(*std::move(checkpoint.frozen));
  return absl::OkStatus();
}

absl::Status Restorer::OpenFrozen() {
  if (frozen_ != nullptr || state().frozen_id() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(Reader reader, store_.OpenFrozen(state().frozen_id()));
  frozen_ = OpenCheckpoint(std::move(reader));
  return absl::OkStatus();
}

absl::Status Restorer::Verify() {
  if (!verified_) RETURN_IF_ERROR(saved_->Verify());
  verified_ = true;
  return absl::OkStatus();
}

absl::StatusOr<const pb::State*> Restorer::Peek() {
  if (peeked_) return &*peeked_;
  RETURN_IF_ERROR(TryEach([&] {
    RETURN_IF_ERROR(Verify());
    return OpenFrozen();
  }));
  peeked_.emplace();
  if (saved_ != nullptr) AppendEntries(state(), *peeked_);
  if (frozen_ != nullptr) AppendEntries(frozen_->state(), *peeked_);
  return &*peeked_;
}

absl::Status Restorer::ReadEntry(std::string_view name, absl::Span<char> into) {
  RETURN_IF_ERROR(Peek().status());
  for (SavedState* part : {saved_.get(), frozen_.get()}) {
    for (int i = 0; part != nullptr && i < part->state().entries_size(); ++i) {
      const pb::Entry& entry = part->state().entries(i);
      if (entry.name() != name) continue;
      if (ByteSize(entry) != into.size()) {
        return ExitError(kExitUsage,
                         absl::StrCat("the saved ", Quoted(name), " is ", Describe(entry), ", or ",
                                      ByteSize(entry), " bytes, not ", into.size()));
      }
      const absl::Status read = part->Load({{i, {into.data(), into.size()}}}, nullptr);
      return read.ok() ? read : ExitError(kExitBadCheckpoint, read.message());
    }
  }
  return ExitError(kExitUsage, absl::StrCat("nothing named ", Quoted(name), " was saved"));
}

absl::Status Restorer::Restore(TrackedState& tracked, const std::string& fingerprint,
                               uint64_t frozen_id, Gpu* gpu) {
  return TryEach([&] {
    // An older state might not overwrite all that a damaged one left behind.
    if (options_.allow_partial()) RETURN_IF_ERROR(Verify());
    return Load(tracked, fingerprint, loaded_frozen_ ? 0 : frozen_id, gpu);
  });
}

absl::Status Restorer::RestoreAgain(TrackedState& tracked, const std::string& fingerprint,
                                    uint64_t frozen_id, Gpu* gpu) {
  absl::Status loaded = Load(tracked, fingerprint, frozen_id, gpu);
  if (loaded.ok() || ExitCodeOf(loaded, 0) != 0) return loaded;
  return ExitError(kExitBadCheckpoint,
                   absl::StrCat(candidate_.Name(), " could not be read again: ", loaded.message()));
}

absl::Status Restorer::Load(TrackedState& tracked, const std::string& fingerprint,
                            uint64_t frozen_id, Gpu* gpu) {
  pb::State saved = state();
  StateView live = tracked.changing();
  live.state.set_fingerprint(fingerprint);
  const int first_frozen = saved.entries_size();
  if (saved.frozen_id() != frozen_id) {
    RETURN_IF_ERROR(OpenFrozen());
    if (frozen_ != nullptr) AppendEntries(frozen_->state(), saved);
    const StateView& frozen = tracked.frozen();
    AppendEntries(frozen.state, live.state);
    live.regions.insert(live.regions.end(), frozen.regions.begin(), frozen.regions.end());
  }
  ASSIGN_OR_RETURN(const LoadPlan plan,
                   MatchEntries(saved, live.state, candidate_.Name(), options_.allow_partial()));

  // Blobs reach the trainer only once everything has verified.
  std::list<std::pair<std::string, std::string>> blobs;
  std::vector<SavedState::Target> targets;
  std::vector<SavedState::Target> frozen_targets;
  for (const LoadPlan::Load& load : plan.loads) {
    const pb::Entry& entry = saved.entries(load.saved);
    Region to = live.regions[load.tracked];
    if (entry.kind() == pb::Entry::BLOB) {
      std::string& bytes = blobs.emplace_back(entry.name(), std::string(ByteSize(entry), 0)).second;
      to = {bytes.data(), bytes.size()};
    }
    if (load.saved < first_frozen) {
      targets.push_back({load.saved, to});
    } else {
      frozen_targets.push_back({load.saved - first_frozen, to});
    }
    loaded_frozen_ |= load.tracked >= tracked.changing().size();
  }
  touched_trainer_ = true;
  RETURN_IF_ERROR(saved_->Load(targets, gpu));
  if (!frozen_targets.empty()) RETURN_IF_ERROR(frozen_->Load(frozen_targets, gpu));
  for (const auto& [name, bytes] : blobs) RETURN_IF_ERROR(tracked.LoadBlob(name, bytes));

  if (!std::exchange(said_left_out_, true)) {
    for (const std::string& line : plan.left_out) Say("partial load: ", line);
  }
  return absl::OkStatus();
}

}  // namespace relight
