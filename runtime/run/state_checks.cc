#include "runtime/run/state_checks.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/writer.h"

namespace relight {
namespace {

absl::flat_hash_map<std::string, std::string> FormsOf(TrackedState& tracked) {
  absl::flat_hash_map<std::string, std::string> forms;
  for (const StateView* view : {&tracked.changing(), &tracked.frozen()}) {
    for (const pb::Entry& entry : view->state.entries()) {
      forms[entry.name()] = entry.kind() == pb::Entry::BLOB ? "a blob" : Describe(entry);
    }
  }
  return forms;
}

absl::Status Unrestorable(std::string_view name, std::string_view how) {
  return MisuseError(
      absl::StrCat(Quoted(name), " ", how,
                   ", so a restart could not restore this state. Track the same entries from "
                   "before the loop on, or call Saved() there (relight_saved_count in C), in a new "
                   "run too, and track what it lists."));
}

}  // namespace

absl::Status StateChecks::BeforeTrack(std::string_view name, std::optional<const void*> address) {
  // A refresh hook is there to follow what moves.
  if (moves_allowed_ || tracked_.refreshes()) return absl::OkStatus();
  const auto [known, first] = addresses_.try_emplace(name, address);
  if (first || !tracked_.Has(name) || (address && known->second == address)) {
    known->second = address;
    return absl::OkStatus();
  }
  return MisuseError(
      absl::StrCat(Quoted(name),
                   " is tracked twice before the loop, and only the second would be "
                   "saved. Give each its own name. If it has moved, Untrack it first."));
}

void StateChecks::AskedWhatIsSaved() {
  asked_ = true;
  addresses_.clear();
}

void StateChecks::LoopBegins() {
  AllowMoves();
  if (asked_) return;
  restorable_ = FormsOf(tracked_);
  restorable_version_ = tracked_.entries_version();
}

absl::Status StateChecks::AtBoundary(const pb::State& heading) {
  RETURN_IF_ERROR(CheckRestorable());
  return CheckLimits(heading);
}

absl::Status StateChecks::CheckRestorable() {
  if (!restorable_ || restorable_version_ == tracked_.entries_version()) return absl::OkStatus();
  RETURN_IF_ERROR(tracked_.Refresh());
  const auto forms = FormsOf(tracked_);
  for (const auto& [name, form] : forms) {
    const auto before = restorable_->find(name);
    if (before == restorable_->end())
      return Unrestorable(name, "was first tracked inside the loop");
    if (before->second != form) {
      return Unrestorable(name, absl::StrCat("went from ", before->second, " to ", form));
    }
  }
  for (const auto& [name, form] : *restorable_) {
    if (!forms.contains(name)) return Unrestorable(name, "was untracked inside the loop");
  }
  restorable_version_ = tracked_.entries_version();
  return absl::OkStatus();
}

absl::Status StateChecks::CheckLimits(const pb::State& heading) {
  // A trainer that adds an entry in each step must not pay for all of them each time.
  if (most_entries_ && tracked_.count() <= *most_entries_ + *most_entries_ / 64) {
    return absl::OkStatus();
  }
  // With the frozen entries, since any of them may thaw.
  pb::State state = heading;
  state.MergeFrom(tracked_.changing().state);
  state.MergeFrom(tracked_.frozen().state);
  if (const auto planned = Writer::Plan(std::move(state), {}); !planned.ok()) {
    return MisuseError(
        absl::StrCat("no checkpoint can hold this state: ", planned.status().message()));
  }
  most_entries_ = tracked_.count();
  return absl::OkStatus();
}

}  // namespace relight
