// Which of a command's runs a program means when it opens a directory. Touches no file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace relight {

// Runs are numbered from 0, as they are first opened.
class RunOrder {
 public:
  // What one launch of the program has opened, in all of its processes.
  class Launch {
   public:
    bool is_empty() const { return opened_.empty(); }
    // Whether it began with a new run, though an earlier launch had opened one.
    bool began_anew() const { return began_anew_; }

   private:
    friend class RunOrder;

    struct Opened {
      std::string name;
      int run = 0;
      std::optional<uint32_t>
          awaits_peers;  // The process of the first rank, until the job resumes.
      bool over = false;
    };

    std::vector<Opened> opened_;
    bool began_anew_ = false;
  };

  explicit RunOrder(std::string working_dir) : working_dir_(std::move(working_dir)) {}

  // `size()` for a new one. A name means the same run until that one's loop is over, and then the
  // next. `process` tells the ranks of a job apart.
  int Find(const Launch& launch, const pb::FromWorker::Open& open, uint32_t process,
           absl::Time now) const;
  // The directory that it was first opened with.
  const std::string& NameOf(int run, const pb::FromWorker::Open& open) const {
    return run < size() ? runs_[run].name : open.dir();
  }

  // `options` have the folders as the user named them.
  pb::PlaceRequest RequestFor(int run, const pb::FromWorker::Open& open,
                              const pb::Options& options) const;
  // Nothing unless the run has one in those folders.
  std::optional<pb::Place> PlaceOf(int run, const pb::Options& options) const;
  // Whether a --resume-step for the whole command is meant for this run: the one that an earlier
  // command had got to.
  bool TakesResumeStep(int run, const pb::Place& place) const;

  void NoteOpened(Launch& launch, int run, const pb::FromWorker::Open& open, uint32_t process,
                  const pb::Options& options, const pb::Place& place);
  static void NoteResumed(Launch& launch, int run);
  // It is finished, or its loop was left early.
  void NoteOver(Launch& launch, int run);

  int size() const { return static_cast<int>(runs_.size()); }
  bool WasOver(int run) const { return run < size() && runs_[run].was_over; }

 private:
  struct Known {
    std::string name;
    size_t position = 0;  // In the launch that first opened it.
    bool was_over = false;
    std::string dir = "";
    std::string mirror = "";
    pb::Place place = {};
  };

  std::string working_dir_;
  std::vector<Known> runs_;
};

}  // namespace relight
