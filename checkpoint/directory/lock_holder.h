// Who holds a run directory's lock, and how all that it has started learns of a takeover.
#pragma once

#include <memory>
#include <string>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/write_guard.h"
#include "proto/manifest/manifest.pb.h"

namespace relight {

// Whether only this kernel can write to `dir`. There a file lock cannot outlive its holder.
bool IsOnLocalDisk(FileSystem& fs, const std::string& dir);

// This process, as the holder of `dir` from now on.
pb::LockHolder DescribeSelf(FileSystem& fs, const std::string& dir, const std::string& command);

// Whether both are one taking of a lock.
bool IsSameHolder(const pb::LockHolder& a, const pb::LockHolder& b);
// Whether `self` could see the process of `holder`.
bool IsOnSameMachine(const pb::LockHolder& holder, const pb::LockHolder& self);
// For a holder on this machine.
bool IsRunning(const pb::LockHolder& holder);
// As far as one look at its record tells.
bool SeemsAlive(const pb::LockHolder& holder, const pb::LockHolder& self, absl::Duration silence);
// kInUse, naming the holder unless that is empty.
absl::Status InUseError(const std::string& dir, const pb::LockHolder& holder);

// The empty folder that says that `dir` has been taken from `holder`. It stays, since the holder
// may wake up at any later time.
std::string TakenPath(const std::string& dir, const pb::LockHolder& holder);

// For a supervisor, before it starts a thread. Its workers and helpers can then GuardForSupervisor.
void NameSupervisorToChildren();
// Ends this process's writes once `dir` is taken from its supervisor. Null if that cannot happen.
std::unique_ptr<WriteGuard> GuardForSupervisor(const std::string& dir);

}  // namespace relight
