#include "checkpoint/directory/run_order.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/strip.h"
#include "checkpoint/directory/run_names.h"
#include "proto/options/options.h"

namespace relight {

int RunOrder::Find(const Launch& launch, const pb::FromWorker::Open& open, uint32_t process,
                   absl::Time now) const {
  const std::string name = AbsolutePath(open.dir(), working_dir_);
  std::vector<bool> is_taken(runs_.size());
  for (const Launch::Opened& one : launch.opened_) {
    // Each rank may have looked at the clock for itself.
    const bool joins = open.ranks() > 1 && one.awaits_peers.value_or(process) != process &&
                       &one == &launch.opened_.back();
    if (!one.over && (one.name == name || joins)) return one.run;
    is_taken[one.run] = true;
  }
  for (int run = 0; run < size(); ++run) {
    if (!is_taken[run] && NamesSameRun(runs_[run].name, name, now)) return run;
  }
  // A name drawn at random can stand only for the run that was cut short. One that is over, the
  // program may well have passed by.
  const bool is_renamed = !runs_.empty() && !is_taken.back() && !runs_.back().was_over &&
                          runs_.back().position == launch.opened_.size();
  return is_renamed ? size() - 1 : size();
}

pb::PlaceRequest RunOrder::RequestFor(int run, const pb::FromWorker::Open& open,
                                      const pb::Options& options) const {
  const std::string name = AbsolutePath(NameOf(run, open), working_dir_);
  pb::PlaceRequest request;
  *request.mutable_options() = options;
  request.set_called(std::string(absl::StripPrefix(name, working_dir_ + "/")));
  request.set_has_own_dir(options.dir() == name);
  for (int other = 0; other < size(); ++other) {
    const Known& known = runs_[other];
    if (other == run) continue;
    if (known.dir == options.dir()) request.add_taken_in_dir(std::max(known.place.in_dir(), 1));
    if (known.mirror == options.mirror()) request.add_taken_in_mirror(known.place.in_mirror());
  }
  return request;
}

std::optional<pb::Place> RunOrder::PlaceOf(int run, const pb::Options& options) const {
  const bool has_one =
      run < size() && runs_[run].dir == options.dir() && runs_[run].mirror == options.mirror();
  return has_one ? std::optional(runs_[run].place) : std::nullopt;
}

bool RunOrder::TakesResumeStep(int run, const pb::Place& place) const {
  return !place.followed() && std::all_of(runs_.begin(), runs_.begin() + run,
                                          [](const Known& one) { return one.place.followed(); });
}

void RunOrder::NoteOpened(Launch& launch, int run, const pb::FromWorker::Open& open,
                          uint32_t process, const pb::Options& options, const pb::Place& place) {
  const std::string name = AbsolutePath(open.dir(), working_dir_);
  if (run == size()) {
    launch.began_anew_ |= launch.is_empty() && run > 0;
    runs_.push_back({name, launch.opened_.size()});
  }
  runs_[run].dir = options.dir();
  runs_[run].mirror = options.mirror();
  runs_[run].place = place;
  if (absl::c_any_of(launch.opened_, [&](const auto& one) { return one.run == run; })) return;
  launch.opened_.push_back({name, run, open.ranks() > 1 ? std::optional(process) : std::nullopt});
}

void RunOrder::NoteResumed(Launch& launch, int run) {
  for (Launch::Opened& one : launch.opened_) {
    if (one.run == run) one.awaits_peers.reset();
  }
}

void RunOrder::NoteOver(Launch& launch, int run) {
  runs_[run].was_over = true;
  for (Launch::Opened& one : launch.opened_) one.over |= one.run == run;
}

}  // namespace relight
