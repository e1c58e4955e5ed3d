#include "runtime/restore/restorer.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/match.h"
#include "runtime/link/leave.h"
#include "runtime/restore/agreement.h"

namespace relight {
namespace {

constexpr std::array<absl::Duration, 3> kRetryWaits = {absl::Milliseconds(100),
                                                       absl::Milliseconds(500), absl::Seconds(2)};
constexpr uint64_t kWorthReadingOnce = 64 << 20;

void AppendEntries(const pb::State& from, pb::State& to) {
  to.mutable_entries()->MergeFrom(from.entries());
}

std::string Ranks(int count) {
  return absl::StrCat(std::max(count, 1), count > 1 ? " ranks" : " rank");
}

// A lone process marks no shards, so what it saved is judged by the entries that would receive it.
absl::Status CheckShards(const pb::State& saved, const pb::State& live, int ranks,
                         std::string_view where) {
  if (std::max(saved.ranks(), 1) == ranks) return absl::OkStatus();
  for (const pb::Entry& entry : (saved.ranks() > 1 ? saved : live).entries()) {
    if (entry.kind() != pb::Entry::TENSOR || entry.sharing() != pb::Entry::SHARD ||
        entry.has_place()) {
      continue;
    }
    return MismatchError(absl::StrCat(
        where, " was saved by ", Ranks(saved.ranks()), ", but this job has ", Ranks(ranks),
        ", and ", Quoted(entry.name()),
        " is a shard with no known place in its whole. Run it with ", Ranks(saved.ranks()), "."));
  }
  return absl::OkStatus();
}

std::vector<RestoreCandidate> SnapshotsIn(const Slots& slots, const pb::History& history) {
  std::vector<RestoreCandidate> all;
  for (Slot* slot : NewestFirst(slots, history, pb::DEVICE)) {
    all.push_back({slot->state(), slot->tier(), slot->Name(), {}, slot, slot->label().taken_ns});
  }
  return all;
}

}  // namespace

Restorer::Restorer(const pb::Options& options, const pb::ToWorker::Plan& plan, const Slots& slots,
                   Store& store, const Group& group, bool can_restart)
    : options_(options),
      store_(store),
      group_(group),
      may_defer_(can_restart && !plan.verify_first() && !group.several() &&
                 !options.allow_partial()),
      search_(options.dir(), plan, SnapshotsIn(slots, plan.history()),
              [&] { return store.List(plan.history()); }) {}

absl::Status Restorer::WithChosen(Action action) {
  if (!group_.several()) {
    return search_.Find([&](const RestoreCandidate& next) { return OpenAnd(next, action); });
  }
  if (!agreement_) agreement_ = AgreeWithOtherRanks();
  if (!agreement_->ok() || !source()) return *agreement_;
  return NoOtherWillDo(OpenAnd(*source(), action));
}

absl::Status Restorer::AgreeWithOtherRanks() {
  const auto open = [this](const RestoreCandidate& candidate) -> absl::StatusOr<uint64_t> {
    Close();
    RETURN_IF_ERROR(OpenAnd(candidate, absl::OkStatus));
    // Ranks that verify for each other must read the same copy.
    return state().job_id() + (is_resized() && candidate.checkpoint.in_mirror ? 1 : 0);
  };
  // All of it, since no rank can pass the state over once all have agreed.
  const auto verify = [this](const RestoreCandidate& candidate) {
    return OpenAnd(candidate, [&]() -> absl::Status {
      RETURN_IF_ERROR(Verify());
      RETURN_IF_ERROR(OpenFrozen());
      if (candidate.is_snapshot() || is_resized()) return absl::OkStatus();
      for (const auto& set : frozen_) RETURN_IF_ERROR(set->Verify());
      return absl::OkStatus();
    });
  };
  absl::Status agreed = AgreeOnState(group_, search_, open, verify);
  if (!source()) Close();
  if (agreed.ok() || group_.leads()) return agreed;
  for (const std::string& line : search_.passed_over()) {
    if (!absl::StrContains(agreed.message(), line)) Say("passed over ", line);
  }
  return agreed;
}

absl::Status Restorer::NoOtherWillDo(const absl::Status& status) const {
  return Escalate(status, ErrorKind::kNoGoodState, source()->name + " could not be read again: ");
}

absl::Status Restorer::OpenAnd(const RestoreCandidate& candidate, Action action) {
  for (auto wait = kRetryWaits.begin();; absl::SleepFor(*wait++)) {
    absl::Status status = saved_ == nullptr ? Open(candidate) : absl::OkStatus();
    if (status.ok()) status = action();
    if (!ConcernsOneCopy(status)) return status;
    Close();
    if (IsDamage(status) || candidate.is_snapshot() || wait == kRetryWaits.end()) return status;
  }
}

void Restorer::Close() {
  saved_.reset();
  frozen_.clear();
  parts_.reset();
  verified_ = false;
}

absl::Status Restorer::Open(const RestoreCandidate& candidate) {
  if (candidate.is_snapshot()) {
    ASSIGN_OR_RETURN(saved_, OpenSnapshot(*candidate.slot));
    RETURN_IF_ERROR(CheckShards(state(), {}, group_.size(), candidate.name));
    // Only a checkpoint has the other ranks' shards.
    const auto is_placed = [](const pb::Entry& entry) { return entry.has_place(); };
    if (!is_resized() || absl::c_none_of(state().entries(), is_placed)) return absl::OkStatus();
    return absl::DataLossError("it has the shards of " + Ranks(state().ranks()));
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, store_.Open(candidate.checkpoint));
  if (checkpoint.reader.state().left_early()) return absl::DataLossError("it is no whole step");
  parts_.emplace(store_, candidate.checkpoint, checkpoint.reader.manifest(), group_);
  // With more ranks than were saved, the new ones begin as copies.
  if (const int rank = group_.rank() % std::max(checkpoint.reader.state().ranks(), 1); rank > 0) {
    ASSIGN_OR_RETURN(Checkpoint part,
                     store_.OpenRank(candidate.checkpoint, checkpoint.reader.manifest(), rank));
    saved_ = OpenCheckpoint(std::move(part.reader), std::move(checkpoint.reader));
    checkpoint.own_frozen = std::move(part.own_frozen);
  } else {
    saved_ = OpenCheckpoint(std::move(checkpoint.reader));
  }
  for (std::optional<Reader>* set : {&checkpoint.frozen, &checkpoint.own_frozen}) {
    if (*set) frozen_.push_back(OpenCheckpoint(std::move(**set)));
  }
  return CheckShards(state(), {}, group_.size(), candidate.name);
}

absl::Status Restorer::OpenFrozen() {
  if (!frozen_.empty()) return absl::OkStatus();
  std::vector<std::unique_ptr<SavedState>> sets;
  for (const uint64_t id : {state().frozen_id(), state().own_frozen_id()}) {
    if (id == 0) continue;
    ASSIGN_OR_RETURN(Reader reader, store_.OpenFrozen(id));
    sets.push_back(OpenCheckpoint(std::move(reader)));
  }
  frozen_ = std::move(sets);
  return absl::OkStatus();
}

std::vector<SavedState*> Restorer::Opened() const {
  std::vector<SavedState*> all;
  if (saved_ != nullptr) all.push_back(saved_.get());
  for (const auto& set : frozen_) all.push_back(set.get());
  return all;
}

absl::Status Restorer::Verify() {
  if (!verified_)
    RETURN_IF_ERROR(parts_ && is_resized() ? parts_->VerifyShare() : saved_->Verify());
  verified_ = true;
  return absl::OkStatus();
}

bool Restorer::DefersVerify() const {
  return may_defer_ && source()->tier != pb::DEVICE && StoredBytes(state()) >= kWorthReadingOnce;
}

absl::Status Restorer::LeaveIfUnusable(const absl::Status& status) const {
  if (ConcernsOneCopy(status)) Leave(pb::FromWorker::Leaving::FOUND_DAMAGE);
  return status;
}

void Restorer::MoveEntry(std::string_view name, const Region& to, Gpu* gpu) {
  for (int i = peeked_index_.empty() ? 0 : state().entries_size(); i < state().entries_size();
       ++i) {
    peeked_index_[peeked_->entries(i).name()] = i;
  }
  const auto found = peeked_index_.find(name);
  if (found == peeked_index_.end() || ByteSize(state().entries(found->second)) != to.bytes) return;
  touched_trainer_ = true;
  if (saved_->Load({{found->second, to}}, gpu).ok()) saved_->ReleaseLoaded();
}

absl::StatusOr<const pb::State*> Restorer::Peek() {
  if (peeked_) return &*peeked_;
  RETURN_IF_ERROR(WithChosen([&] {
    if (!DefersVerify()) RETURN_IF_ERROR(Verify());
    return OpenFrozen();
  }));
  peeked_.emplace();
  for (const SavedState* part : Opened()) AppendEntries(part->state(), *peeked_);
  return &*peeked_;
}

absl::Status Restorer::ReadEntry(std::string_view name, absl::Span<char> into) {
  RETURN_IF_ERROR(Peek().status());
  for (SavedState* part : Opened()) {
    for (int i = 0; i < part->state().entries_size(); ++i) {
      const pb::Entry& entry = part->state().entries(i);
      if (entry.name() != name) continue;
      if (ByteSize(entry) != into.size()) {
        return MisuseError(absl::StrCat("the saved ", Quoted(name), " is ", Describe(entry),
                                        ", or ", ByteSize(entry), " bytes, not ", into.size()));
      }
      const absl::Status read = part->Load({{i, {into.data(), into.size()}}}, nullptr);
      if (!verified_) RETURN_IF_ERROR(LeaveIfUnusable(read));
      return read.ok() ? read : NoGoodStateError(read.message());
    }
  }
  return MisuseError(absl::StrCat("nothing named ", Quoted(name), " was saved"));
}

absl::Status Restorer::Restore(TrackedState& tracked, FrozenSet& frozen,
                               const std::string& fingerprint, Gpu* gpu) {
  if (peeked_ && source() && (!verified_ || is_rescued())) {
    return LeaveIfUnusable(
        OpenAnd(*source(), [&] { return Load(tracked, frozen, fingerprint, gpu); }));
  }
  return WithChosen([&] {
    // An older state might not overwrite all that a damaged one left behind.
    if (options_.allow_partial()) RETURN_IF_ERROR(Verify());
    return Load(tracked, frozen, fingerprint, gpu);
  });
}

absl::Status Restorer::RestoreAgain(TrackedState& tracked, FrozenSet& frozen,
                                    const std::string& fingerprint, Gpu* gpu) {
  const absl::Status loaded = Load(tracked, frozen, fingerprint, gpu);
  return is_rescued() ? LeaveIfUnusable(loaded) : NoOtherWillDo(loaded);
}

absl::Status Restorer::Load(TrackedState& tracked, FrozenSet& frozen,
                            const std::string& fingerprint, Gpu* gpu) {
  const std::string& name = source()->name;
  pb::State saved = state();
  const bool has_frozen_bytes = frozen.Matches(saved);
  StateView live = tracked.changing();
  live.state.set_fingerprint(fingerprint);
  live.state.set_ranks(group_.size());
  if (!has_frozen_bytes) {
    RETURN_IF_ERROR(OpenFrozen());
    for (const auto& set : frozen_) AppendEntries(set->state(), saved);
    const StateView& rest = tracked.frozen();
    AppendEntries(rest.state, live.state);
    live.regions.insert(live.regions.end(), rest.regions.begin(), rest.regions.end());
  }
  RETURN_IF_ERROR(CheckShards(saved, live.state, group_.size(), name));
  const bool resized = is_resized();
  const std::string sizes =
      absl::StrCat("saved by ", Ranks(saved.ranks()), ", for a job of ", Ranks(group_.size()));
  ASSIGN_OR_RETURN(
      const LoadPlan plan,
      MatchEntries(saved, live.state, resized ? absl::StrCat(name, " (", sizes, ")") : name,
                   options_.allow_partial()));

  // Blobs reach the trainer only once everything has verified.
  std::list<std::pair<std::string, std::string>> blobs;
  const std::vector<SavedState*> opened = Opened();
  std::vector<std::vector<SavedState::Target>> targets(opened.size());
  std::vector<AllParts::Target> resharded;
  for (const LoadPlan::Load& load : plan.loads) {
    const pb::Entry& entry = saved.entries(load.saved);
    Region to = live.regions[load.tracked];
    if (entry.kind() == pb::Entry::BLOB) {
      std::string& bytes = blobs.emplace_back(entry.name(), std::string(ByteSize(entry), 0)).second;
      to = {bytes.data(), bytes.size()};
    }
    if (load.resharded) {
      const Shard wanted = *ShardOf(live.state.entries(load.tracked), group_.size());
      resharded.push_back({entry.name(), Assembly(wanted), to});
    } else {
      size_t holder = 0;
      int index = load.saved;
      while (index >= opened[holder]->state().entries_size()) {
        index -= opened[holder++]->state().entries_size();
      }
      targets[holder].push_back({index, to});
    }
    if (load.tracked >= tracked.changing().size()) frozen.Forget();
  }
  if (!resharded.empty() && !parts_) {
    return MismatchError(absl::StrCat(name, " has another shard of ", Quoted(resharded[0].name),
                                      " than the trainer tracks now. Run the command again."));
  }
  touched_trainer_ = true;
  for (size_t i = 0; i < opened.size(); ++i) {
    if (!targets[i].empty()) RETURN_IF_ERROR(opened[i]->Load(targets[i], gpu));
  }
  if (parts_) RETURN_IF_ERROR(parts_->Load(std::move(resharded), gpu));
  for (const auto& [blob, bytes] : blobs) RETURN_IF_ERROR(tracked.LoadBlob(blob, bytes));

  loaded_partly_ = !source()->is_snapshot() && !plan.left_out.empty();
  if (!std::exchange(said_left_out_, true)) {
    if (resized && group_.leads())
      Say("loading state that was ", sizes, "; the bits will differ from here on");
    for (const std::string& line : plan.left_out) Say("partial load: ", line);
  }
  return absl::OkStatus();
}

}  // namespace relight
