#include "runtime/tiers/frozen_set.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "runtime/link/heartbeat.h"
#include "runtime/save/write_checkpoint.h"
#include "runtime/state/transfer.h"

namespace relight {
namespace {

// Training waits for each write, so a set that keeps changing is better saved like all else.
constexpr int kMostSets = 3;
// What is only perhaps frozen gets a folder of its own from this size, and this share of the rest.
constexpr uint64_t kLeastBytes = 16 << 10;
constexpr double kLeastShare = 0.1;

std::vector<std::string> NamesOf(const pb::State& state) {
  std::vector<std::string> names;
  names.reserve(state.entries_size());
  for (const pb::Entry& entry : state.entries()) names.push_back(entry.name());
  return names;
}

}  // namespace

bool FrozenSet::IsOwn(const pb::Entry& entry) const {
  return group_.several() && entry.sharing() != pb::Entry::REPLICATED;
}

absl::StatusOr<absl::flat_hash_map<std::string, FrozenSet::Content>> FrozenSet::Read(Gpu* gpu) {
  absl::flat_hash_map<std::string, Content> contents;
  const StateView& view = tracked_.frozen();
  if (view.size() == 0) return contents;
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu, view));
  for (int i = 0; i < view.size(); ++i) {
    const pb::Entry& entry = view.state.entries(i);
    uint64_t digest = DigestOf(entry, scans[i].sum);
    if (IsOwn(entry) || entry.has_place()) {
      // So that no two ranks write one folder, and equal bytes at another place make another set.
      pb::Entry owner;
      owner.set_name(absl::StrCat(group_.rank(), "/", group_.size(), "/", Describe(entry)));
      digest = DigestOf(owner, digest);
    }
    contents[entry.name()] = {digest, scans[i]};
  }
  return contents;
}

absl::Status FrozenSet::Learn(Gpu* gpu) {
  if (learned_) return absl::OkStatus();
  ASSIGN_OR_RETURN(contents_, Read(gpu));
  learned_ = true;
  return absl::OkStatus();
}

StateView FrozenSet::ViewOf(const Set& set) {
  const StateView& all = tracked_.frozen();
  StateView view;
  for (int i = 0; i < all.size(); ++i) {
    const pb::Entry& entry = all.state.entries(i);
    if (IsOwn(entry) != set.is_own) continue;
    *view.state.add_entries() = entry;
    view.regions.emplace_back(all.regions[i]).sum = contents_[entry.name()].scan.sum;
  }
  return view;
}

uint64_t FrozenSet::Digest(const Set& set) {
  uint64_t digest = 0;
  for (const pb::Entry& entry : tracked_.frozen().state.entries()) {
    if (IsOwn(entry) == set.is_own) digest += contents_[entry.name()].digest;
  }
  return digest;
}

void FrozenSet::Thaw(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto known = contents_.find(name);
    tracked_.Thaw(name, known != contents_.end() && known->second.scan.non_finite == 0);
  }
}

bool FrozenSet::Matches(const pb::State& saved) {
  Thaw(NamesOf(saved));
  if (tracked_.frozen().size() > 0 && !learned_) return false;
  return saved.frozen_id() == Digest(common_) && saved.own_frozen_id() == Digest(own_);
}

absl::Status FrozenSet::Check(Gpu* gpu) {
  ASSIGN_OR_RETURN(auto now, Read(gpu));
  std::vector<std::string> changed;
  std::vector<std::string> promised;
  for (const pb::Entry& entry : tracked_.frozen().state.entries()) {
    const auto before = contents_.find(entry.name());
    if (before == contents_.end() || before->second.digest == now[entry.name()].digest) continue;
    changed.push_back(entry.name());
    if (tracked_.IsDeclaredFrozen(entry.name())) promised.push_back(entry.name());
  }
  if (!promised.empty()) {
    Say("warning: ", Quoted(promised[0]),
        promised.size() > 1 ? absl::StrCat(" and ", promised.size() - 1, " more") : "",
        " changed, although tracked as frozen. What changes is saved like any other entry.");
  }
  Thaw(changed);
  contents_ = std::move(now);
  return absl::OkStatus();
}

bool FrozenSet::IsWorthWriting(const Set& set) {
  const pb::State frozen = ViewOf(set).state;
  const auto declared = [&](const pb::Entry& entry) {
    return tracked_.IsDeclaredFrozen(entry.name());
  };
  // All ranks must decide alike on the common set, and the rest of their states differ in size.
  const uint64_t rest =
      group_.several() && !set.is_own ? 0 : StoredBytes(tracked_.changing().state);
  return absl::c_any_of(frozen.entries(), declared) ||
         StoredBytes(frozen) >= std::max<uint64_t>(kLeastBytes, kLeastShare * rest);
}

// Not in the background: until it is on disk, no later state could be saved.
absl::Status FrozenSet::Write(const Set& set, uint64_t id, Gpu* gpu, SharedProgress& progress) {
  if (id == 0 || (!set.is_own && group_.rank() != 0) || store_.HasFrozen(id)) {
    return absl::OkStatus();
  }
  const auto saving = SavingPhase(progress);
  StateView view = ViewOf(set);
  if (set.is_own) view.state.set_own_frozen_id(id);
  return WriteFrozenSet(store_, id, view, gpu);
}

void FrozenSet::Save(Set& set, Gpu* gpu, SharedProgress& progress) {
  const uint64_t id = Digest(set);
  bool on_disk = id == 0 || id == set.saved_id;
  if (!on_disk && ++set.versions <= kMostSets && IsWorthWriting(set)) {
    const absl::Status written = Write(set, id, gpu, progress);
    on_disk = written.ok();
    if (!on_disk) {
      Say("warning: could not write the frozen entries, so each checkpoint holds them: ",
          written.message());
    }
  }
  if (!on_disk) Thaw(NamesOf(ViewOf(set).state));
  set.saved_id = on_disk ? id : 0;
}

void FrozenSet::Save(Gpu* gpu, SharedProgress& progress) {
  Save(common_, gpu, progress);
  Save(own_, gpu, progress);
  saved_version_ = tracked_.frozen_version();
}

absl::Status FrozenSet::SaveAsItIs(Gpu* gpu, SharedProgress& progress, pb::State& heading) {
  ASSIGN_OR_RETURN(contents_, Read(gpu));
  for (const Set* set : {&common_, &own_})
    RETURN_IF_ERROR(Write(*set, Digest(*set), gpu, progress));
  heading.set_frozen_id(Digest(common_));
  heading.set_own_frozen_id(Digest(own_));
  return absl::OkStatus();
}

}  // namespace relight
