#include "runtime/ranks/group.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "runtime/cuda/health.h"
#include "runtime/link/heartbeat.h"
#include "runtime/link/leave.h"
#include "runtime/link/link.h"

namespace relight {
namespace {

constexpr int64_t kAbstain = std::numeric_limits<int64_t>::max();

struct Place {
  int rank;
  int ranks;
  bool on_one_machine;
};

std::optional<int> Number(const char* variable) {
  const char* text = std::getenv(variable);
  int number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

// The innermost launcher first: Slurm may have started any of the others.
std::optional<Place> PlaceByLauncher() {
  constexpr const char* kVariables[][3] = {
      {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""},
      {"SLURM_PROCID", "SLURM_NTASKS", ""}};
  for (const auto& names : kVariables) {
    const std::optional<int> rank = Number(names[0]);
    const std::optional<int> ranks = Number(names[1]);
    if (rank && ranks) return Place{*rank, *ranks, Number(names[2]) == ranks};
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Group> Group::From(const relight_run_options& options) {
  Group group;
  if (options.minimum == nullptr) {
    if (options.ranks <= 1) return group;
    return MisuseError(
        absl::StrCat("a run of ", options.ranks, " ranks needs a `minimum` function"));
  }
  const Place place = options.ranks != 0 ? Place{options.rank, options.ranks, false}
                                         : PlaceByLauncher().value_or(Place{0, 1, true});
  if (place.rank < 0 || place.rank >= place.ranks) {
    return MisuseError(absl::StrCat("there is no rank ", place.rank, " among ", place.ranks));
  }
  group.minimum_ = options.minimum;
  group.user_ = options.minimum_user;
  group.rank_ = place.rank;
  group.size_ = place.ranks;
  return group;
}

int Group::MostMachines() const {
  const std::optional<Place> place = PlaceByLauncher();
  if (!place || place->ranks < size_) return size_;
  return place->on_one_machine ? 1 : place->ranks;
}

void Group::Minimum(absl::Span<int64_t> values) const {
  if (!several() || minimum_(user_, values.data(), values.size()) == 0) return;
  Probe("the ranks' collective");
  ReportFault(MakeFault(pb::COMMUNICATION,
                        absl::StrCat("rank ", rank_, " could not reach the other ranks")));
}

int Group::First(bool holds) const {
  int64_t first = holds ? rank_ : size_;
  Minimum({&first, 1});
  return static_cast<int>(first);
}

void Group::Share(absl::Span<int64_t> values) const {
  if (!leads()) std::fill(values.begin(), values.end(), kAbstain);
  Minimum(values);
}

int64_t Group::FromLeader(int64_t own) const {
  Share({&own, 1});
  return own;
}

absl::Status Group::AllOk(absl::Status own) const {
  if (!several()) return own;
  constexpr int kKinds = 256;
  // Before the others can follow.
  if (!own.ok() && Link::Current() != nullptr) NoteLeaving(Link::Current()->progress());
  int64_t first =
      own.ok() ? kAbstain : int64_t{rank_} * kKinds + static_cast<int>(ErrorKindOf(own));
  Minimum({&first, 1});
  if (!own.ok() || first == kAbstain) return own;
  return MakeError(static_cast<ErrorKind>(first % kKinds),
                   absl::StrCat("rank ", first / kKinds, " cannot go on, and says why"));
}

bool Group::Elect(bool eligible) {
  leader_ = First(eligible);
  return leader_ < size_;
}

}  // namespace relight
