// The Python process that has done the first worker's imports, and forks the later workers.
// Its other half is python/startup/_relight_startup/preload/.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "proto/channel/channel.h"
#include "recovery/loop/stop_request.h"
#include "recovery/process/output_relay.h"
#include "recovery/process/process_tree.h"
#include "recovery/workers/roll.h"

namespace relight {

// Whatever goes wrong with it, a launch stays a plain one. Its forks lie within its tree, so at
// most one of them may live at a time. For the loop's thread.
class Preloader {
 public:
  // With no `command`, it is that of a launcher's ranks, and learns their command from the record.
  Preloader(EventLoop& loop, Console& console, std::vector<std::string> command)
      : loop_(loop), console_(console), of_ranks_(command.empty()), command_(std::move(command)) {}

  // Has a worker's launch record its imports, until a preloader has been started.
  void Record(Launch& launch);
  void CloseRecord();

  bool is_wanted() const;
  // `launch` is the command's, as for a standby.
  void Start(Launch launch);

  // A restart is due, so it no longer gives way.
  void Hurry();
  // Turns a worker's launch, or an empty one for the ranks' server, into a fork if it can, and says
  // so. It runs the loop while the preloader ends its imports.
  bool Serve(Launch& launch, StopRequest& stop);

  // For the rest of the command. A worker that it has forked goes on.
  void Forbid();
  // For when no worker lives: kills what dismissed preloaders have left, and says if all is gone.
  bool ClearDismissed();

 private:
  bool MakeLikeRank(Launch& launch);
  absl::Status StartProcess(Launch& launch);
  void Read();
  void WatchMemory();
  void Dismiss(std::string why);

  EventLoop& loop_;
  Console& console_;
  const bool of_ranks_;
  std::vector<std::string> command_;

  UniqueFd record_;
  std::string record_path_;
  int64_t empty_size_ = 0;
  bool record_closed_ = false;
  int64_t recording_ns_ = 0;
  absl::Duration patience_;  // Zero until one has been started.
  int64_t imports_to_keep_ = std::numeric_limits<int32_t>::max();
  std::string unsaid_;  // Why a restart is slower than it could be.

  std::map<int, int> descriptors_;  // Those that it has in place of ours.
  Roll roll_;
  std::shared_ptr<ProcessTree> tree_;
  std::unique_ptr<OutputRelay> relay_;
  Channel channel_;
  bool hurried_ = false;
  bool awaited_ = false;
  bool ready_ = false;
  std::vector<std::string> temporaries_;  // That its imports made, until a worker takes them over.
  EventLoop::Watch messages_;
  EventLoop::Watch next_look_;
  std::vector<std::shared_ptr<ProcessTree>> dismissed_;
  std::vector<std::string> left_by_dismissed_;
};

}  // namespace relight
