// What a command does to its run directory and its mirror, with or without a supervisor.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/directory/run_lock.h"
#include "checkpoint/mirror/mirror.h"

namespace relight {

// A command locks the directory, is admitted, begins once it has really trained, and may end.
// Until it begins, the earlier run's checkpoints and record stay as they were, also under --fresh.
//
// Only a command that holds the lock may write, but a helper process may do so in its name: apart
// from the lock, all that an object knows is what its constructor takes. Every call blocks, for as
// long as a bad mount likes. One thread at a time, but for CheckLock.
class RunDirectory {
 public:
  struct Admission {
    pb::RunRecord earlier;  // Empty if no command has left one.
    std::vector<std::string> warnings;
  };

  // `options.fresh` means that the old run has yet to be set aside. `command` has its run's name
  // once it has begun.
  RunDirectory(FileSystem& fs, pb::Options options, pb::History history = {},
               pb::RunRecord command = {});

  // As RunLock::Acquire.
  absl::Status Lock(const LockOptions& options);
  void Unlock() { lock_.reset(); }
  // Locks again, unless the directory has meanwhile been removed, taken or trained in by another.
  bool Relock();
  // Whether it still holds the run and the lineage of `history()`.
  bool IsUnchanged() const;
  // kInUse once another run has taken the directory over. Only `anew` looks at the disk.
  absl::Status CheckLock(bool anew) const;

  // Where nothing has trained in the directory, or another machine has since started over or gone
  // back: the mirror's last command, if it was of this run and did not end with exit 0. Otherwise
  // an empty record.
  absl::StatusOr<pb::RunRecord> FindUnfinishedElsewhere(const pb::RunRecord& command) const;

  // For a command that is about to train. kMismatched if the mirror is another experiment's, and
  // then nothing is written. Otherwise it loads the history, as LoadHistory does, and completes
  // interrupted saves. Under --fresh it only checks, and names the new run.
  absl::StatusOr<Admission> Admit(pb::RunRecord command);

  // The next five do not touch the mirror, and each of the later ones needs the first done.
  // Carries out --fresh, if that is due, and leaves the mirror's part to the next UpdateMirror.
  // Gives the folder that now holds the old state, or "". An unedited script starts over unasked,
  // so for that it names only a folder with checkpoints.
  absl::StatusOr<std::string> StartOver(bool is_unedited = false);
  // Records the run as this command's, if there is room. Only the first call counts.
  void Begin();
  // Begins, and durably starts the next lineage with `fork`.
  absl::Status Fork(const pb::Fork& fork);
  // Adds to the record, whichever command wrote it, that the program has gone on to another run.
  absl::Status NoteFollowed();
  // Records that the command has exited 0, with `state` as its result.
  absl::Status End(const pb::StateId& state);

  // Removes the checkpoints that nothing keeps.
  absl::Status Prune();
  // One MirrorPass. It fills in `hints.record`.
  MirrorResult UpdateMirror(MirrorHints hints);

  const pb::Options& options() const { return options_; }
  const pb::History& history() const { return history_; }
  const pb::RunRecord& command() const { return command_; }

 private:
  absl::Status WriteCommand();

  FileSystem& fs_;
  pb::Options options_;
  pb::History history_;
  pb::RunRecord command_;
  std::unique_ptr<RunLock> lock_;
};

}  // namespace relight
