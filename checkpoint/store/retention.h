// Which checkpoints stay, which are set aside, and which are deleted. Nothing else deletes one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/store/survey.h"
#include "proto/options.pb.h"

namespace relight {

struct Retention {
  const pb::Options& options;
  const pb::History& history;
  pb::StateId saved;  // Just committed. It and all newer ones stay.
  // For a folder whose newest files may never arrive: older copies stay to fall back on.
  bool with_spares = false;
  bool keeps_frozen_sets = false;
};

// Picks the checkpoints among `named` that stay for good and are older than all that can still
// change, so that a save need not read them.
std::function<bool(const Folder&)> SettledAmong(FileSystem& fs, const std::vector<Folder>& named,
                                                const pb::Options& options,
                                                const pb::History& history);

// For each copy, newest first, whether this command or an earlier one asks for its state. No I/O.
std::vector<bool> Wanted(const std::vector<Copy>& copies, const Retention& retention);

// Deletes or sets aside the other checkpoints of `root` that `copies` lists, and deletes the frozen
// sets that are then unused.
absl::Status ApplyRetention(FileSystem& fs, const std::string& root,
                            const std::vector<Copy>& copies, const Retention& retention);

// For a run that is over: deletes its checkpoints, but for what --keep-every or --keep-best kept.
absl::Status DeleteUnlessKept(FileSystem& fs, const std::string& root, const std::string& run_id);

// Makes way for a copy of the state `id`, if another machine got to that step by itself: sets the
// whole ones among `copies` aside.
absl::Status SetStateAside(FileSystem& fs, const std::string& root, const std::vector<Copy>& copies,
                           const pb::StateId& id, const pb::History& history);

}  // namespace relight
