#include "runtime/restore/restorer.h"

#include <algorithm>
#include <list>
#include <utility>

#include "absl/strings/match.h"
#include "base/advice.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/match.h"
#include "checkpoint/format/record.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/parts.h"

namespace relight {
namespace {

constexpr std::array<absl::Duration, 3> kRetryWaits = {absl::Milliseconds(100),
                                                       absl::Milliseconds(500), absl::Seconds(2)};

bool IsFailedRead(const absl::Status& status) {
  return ErrorKindOf(status) == ErrorKind::kUnavailable;
}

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
    if (entry.kind() != pb::Entry::TENSOR || entry.sharing() != pb::Entry::SHARD) continue;
    return MismatchError(absl::StrCat(
        where, " was saved by ", Ranks(saved.ranks()), ", but this job has ", Ranks(ranks),
        ", and ", Quoted(entry.name()), " is sharded. Run it with ", Ranks(saved.ranks()), "."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Restorer::TryEach(absl::FunctionRef<absl::Status()> attempt) {
  if (group_.several()) {
    if (!agreement_) agreement_ = Agree();
    if (!agreement_->ok() || saved_ == nullptr) return *agreement_;
    return Escalate(OpenAnd(attempt), ErrorKind::kNoGoodState,
                    candidate_.Name() + " could not be read again: ");
  }
  while (true) {
    if (saved_ == nullptr) {
      ASSIGN_OR_RETURN(const std::optional<RestoreCandidate> next, candidates_.Next());
      RETURN_IF_ERROR(CheckNoneIsUnread(next ? &*next : nullptr));
      if (!next) return candidates_.MayStartOver(options_.dir(), passed_over_);
      candidate_ = *next;
    }
    absl::Status status = OpenAnd(attempt);
    if (!ConcernsOneCopy(status)) return status;
    PassOver(status);
  }
}

absl::Status Restorer::OpenAnd(absl::FunctionRef<absl::Status()> attempt) {
  for (auto wait = kRetryWaits.begin();; absl::SleepFor(*wait++)) {
    absl::Status status = saved_ == nullptr ? Open() : absl::OkStatus();
    if (status.ok()) status = attempt();
    if (!IsFailedRead(status) || candidate_.slot != nullptr || wait == kRetryWaits.end()) {
      return status;
    }
    Close();
  }
}

absl::Status Restorer::CheckNoneIsUnread(const RestoreCandidate* next) const {
  if (!unread_ || (next != nullptr && SameState(next->id, *unread_))) return absl::OkStatus();
  return StorageError(
      absl::StrCat("cannot read the checkpoint of step ", unread_->step(), ":\n  ",
                   absl::StrJoin(passed_over_, "\n  "),
                   "\nIt may be whole, so nothing was changed. Run the command again "
                   "once it can be read, or choose another with ",
                   OptionAdvice("resume-step", "STEP"), "."));
}

void Restorer::PassOver(const absl::Status& why) {
  const std::string name = candidate_.Name();
  passed_over_.push_back(absl::StrContains(why.message(), name)
                             ? std::string(why.message())
                             : absl::StrCat(name, ": ", why.message()));
  if (candidate_.slot != nullptr) {
    damaged_slots_.push_back(candidate_.slot);
  } else {
    if (IsFailedRead(why)) unread_ = candidate_.id;
    highest_checkpoint_passed_over_ =
        std::max(highest_checkpoint_passed_over_, candidate_.id.step());
  }
  Close();
}

void Restorer::Close() {
  saved_.reset();
  frozen_.reset();
  verified_ = false;
}

absl::Status Restorer::Open() {
  if (candidate_.slot != nullptr) {
    ASSIGN_OR_RETURN(saved_, OpenSnapshot(*candidate_.slot));
    return CheckShards(state(), {}, group_.size(), candidate_.Name());
  }
  ASSIGN_OR_RETURN(Checkpoint checkpoint, store_.Open(candidate_.checkpoint));
  if (checkpoint.reader.state().left_early()) return absl::DataLossError("it is no whole step");
  // With more ranks than were saved, the new ones begin as copies.
  if (const int rank = group_.rank() % std::max(checkpoint.reader.state().ranks(), 1); rank > 0) {
    ASSIGN_OR_RETURN(OpenedPart part, OpenPart(RealFileSystem(), candidate_.checkpoint.path,
                                               checkpoint.reader.manifest(), rank));
    saved_ = JoinParts(std::move(part.reader), std::move(checkpoint.reader));
  } else {
    saved_ = OpenCheckpoint(std::move(checkpoint.reader));
  }
  if (checkpoint.frozen) frozen_ = OpenCheckpoint(*std::move(checkpoint.frozen));
  return CheckShards(state(), {}, group_.size(), candidate_.Name());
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
        return MisuseError(absl::StrCat("the saved ", Quoted(name), " is ", Describe(entry),
                                        ", or ", ByteSize(entry), " bytes, not ", into.size()));
      }
      const absl::Status read = part->Load({{i, {into.data(), into.size()}}}, nullptr);
      return read.ok() ? read : NoGoodStateError(read.message());
    }
  }
  return MisuseError(absl::StrCat("nothing named ", Quoted(name), " was saved"));
}

absl::Status Restorer::Restore(TrackedState& tracked, FrozenSet& frozen,
                               const std::string& fingerprint, Gpu* gpu) {
  return TryEach([&] {
    // An older state might not overwrite all that a damaged one left behind.
    if (options_.allow_partial()) RETURN_IF_ERROR(Verify());
    return Load(tracked, frozen, fingerprint, gpu);
  });
}

absl::Status Restorer::RestoreAgain(TrackedState& tracked, FrozenSet& frozen,
                                    const std::string& fingerprint, Gpu* gpu) {
  return Escalate(Load(tracked, frozen, fingerprint, gpu), ErrorKind::kNoGoodState,
                  candidate_.Name() + " could not be read again: ");
}

absl::Status Restorer::Load(TrackedState& tracked, FrozenSet& frozen,
                            const std::string& fingerprint, Gpu* gpu) {
  pb::State saved = state();
  const bool has_frozen_bytes = frozen.Matches(saved);
  StateView live = tracked.changing();
  live.state.set_fingerprint(fingerprint);
  const int first_frozen = saved.entries_size();
  if (!has_frozen_bytes) {
    RETURN_IF_ERROR(OpenFrozen());
    if (frozen_ != nullptr) AppendEntries(frozen_->state(), saved);
    const StateView& rest = tracked.frozen();
    AppendEntries(rest.state, live.state);
    live.regions.insert(live.regions.end(), rest.regions.begin(), rest.regions.end());
  }
  RETURN_IF_ERROR(CheckShards(saved, live.state, group_.size(), candidate_.Name()));
  const bool resized = std::max(saved.ranks(), 1) != group_.size();
  const std::string sizes =
      absl::StrCat("saved by ", Ranks(saved.ranks()), ", for a job of ", Ranks(group_.size()));
  ASSIGN_OR_RETURN(
      const LoadPlan plan,
      MatchEntries(saved, live.state,
                   resized ? absl::StrCat(candidate_.Name(), " (", sizes, ")") : candidate_.Name(),
                   options_.allow_partial()));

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
    if (load.tracked >= tracked.changing().size()) frozen.Forget();
  }
  touched_trainer_ = true;
  RETURN_IF_ERROR(saved_->Load(targets, gpu));
  if (!frozen_targets.empty()) RETURN_IF_ERROR(frozen_->Load(frozen_targets, gpu));
  for (const auto& [name, bytes] : blobs) RETURN_IF_ERROR(tracked.LoadBlob(name, bytes));

  loaded_partly_ = candidate_.slot == nullptr && !plan.left_out.empty();
  if (!std::exchange(said_left_out_, true)) {
    if (resized && group_.leads())
      Say("loading state that was ", sizes, "; the bits will differ from here on");
    for (const std::string& line : plan.left_out) Say("partial load: ", line);
  }
  return absl::OkStatus();
}

}  // namespace relight
