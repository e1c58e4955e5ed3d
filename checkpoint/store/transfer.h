// Copies checkpoints and frozen sets from one root to another, and reads each copy back.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "checkpoint/store/survey.h"

namespace relight {

// Why a transfer failed, if it did.
struct Transferred {
  absl::Status status;
  bool original_is_damaged = false;  // Or gone. Otherwise the fault may pass.
  uint64_t sent_bytes = 0;           // Of tensor files, as far as it got.
};

// `copy` must be whole, and `to_root` must exist.
Transferred Transfer(FileSystem& fs, const Copy& copy, const std::string& to_root,
                     std::string_view subdir, const std::string& name);

// The numbers of the frozen sets that a checkpoint's ranks refer to.
std::set<uint64_t> FrozenIdsOf(const pb::Manifest& checkpoint);

// Leaves out those that `to_root` has. A damaged one does not hold up the others.
Transferred TransferFrozen(FileSystem& fs, const std::set<uint64_t>& frozen_ids,
                           const std::string& from_root, const std::string& to_root);

}  // namespace relight
