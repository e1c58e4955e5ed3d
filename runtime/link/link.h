// This process's way to its supervisor.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/control.pb.h"
#include "proto/progress/shared_progress.h"

namespace relight {

// Lives until the process ends. A forked child starts without one.
class Link {
 public:
  // Connects on first use. Without a supervisor, gives a stand-in that only keeps checkpoints.
  static absl::StatusOr<Link*> Get();
  // Null unless Get has succeeded in this process. Safe in a signal handler.
  static Link* Current();

  virtual ~Link() = default;

  // One at a time. A denial becomes an error of its kind.
  virtual absl::StatusOr<pb::ToWorker> Request(const pb::FromWorker& request,
                                               std::vector<UniqueFd>* descriptors) = 0;
  // From any thread.
  virtual void Note(const pb::FromWorker& note, const std::vector<int>& descriptors) = 0;
  void Note(const pb::FromWorker& note) { Note(note, {}); }

  // The next Saved or DiskIdle.
  virtual std::optional<pb::ToWorker> TakeSaveAnswer(bool wait) = 0;
  virtual bool PredecessorGone(bool wait) = 0;
  // Not OK once another run has taken the directory over. A supervisor sees to that by itself.
  virtual absl::Status CheckLock(bool /*anew*/) { return absl::OkStatus(); }
  virtual void RunClosed() {}
  // For a process that outlives its programs. Not OK if a mirror lacks a final state.
  virtual absl::Status ProgramEnded(bool /*well*/) { return absl::OkStatus(); }

  virtual bool supervised() const = 0;
  virtual bool standby() const = 0;  // Until its Plan comes.
  virtual uint32_t launch() const = 0;
  virtual SharedProgress& progress() = 0;

 protected:
  // Runs in a forked child, so it may only close descriptors.
  virtual void CloseAfterFork() = 0;
};

// For Link::Get. A thread listens on the result. If the supervisor goes, so does this process.
absl::StatusOr<std::unique_ptr<Link>> ConnectToSupervisor(const std::string& socket_name);
// For a trainer that runs with no supervisor, as under a debugger. Nobody would hold snapshots, so
// it takes none: it writes its checkpoints itself, and resumes from them when it is run again.
std::unique_ptr<Link> MakeStandaloneLink();

}  // namespace relight
