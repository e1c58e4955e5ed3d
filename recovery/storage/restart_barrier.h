// Holds a machine's restart back until the job's launchers are gone on all machines. An earlier one
// could join the old rendezvous, and wait there for ever.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "recovery/loop/file_thread.h"
#include "recovery/loop/stop_request.h"

namespace relight {

// Each machine leaves an empty file, `machines/ended/JOB-RANK-COUNT`. For the loop's thread.
class RestartBarrier {
 public:
  // What this machine runs of a job.
  struct Share {
    std::string dir;
    uint64_t job_id = 0;
    int lowest_rank = 0;
    int ranks_here = 0;
    int ranks = 0;
  };

  RestartBarrier(FileThread& files, StopRequest& stop) : files_(files), stop_(stop) {}

  void Note(Share share) { share_ = std::move(share); }

  // For when the noted job has no process left here. Runs the loop until the other machines have
  // said the same, or for a few seconds, since a lost machine says nothing. Gives whether
  // all have, or nothing if no job was noted.
  std::optional<bool> Pass();

 private:
  FileThread& files_;
  StopRequest& stop_;
  std::optional<Share> share_;
};

}  // namespace relight
