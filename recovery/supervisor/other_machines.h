// The other machines of a job. Supervisors share only the run directory, so they speak through it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "recovery/journal/privacy.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

// How many supervisors the launchers around this one, or in `command`, may have started.
int MostMachines(const std::vector<std::string>& command);

// Whether torchrun or mpirun started this supervisor. Neither lets a rank join its job again.
bool RunsInsideRank();

class OtherMachines {
 public:
  explicit OtherMachines(Surroundings& around) : around_(around) {}

  // No notice will repeat a part of it.
  void KeepPrivate(const pb::Event::Started& command) { redactor_.Add(command); }

  // From now on, looks in `dir` for a notice that this job has failed.
  void Follow(const std::string& dir, uint64_t job_id);
  bool following() const { return !path_.empty(); }

  // Another machine's word on the job. A lost peer is only a symptom, so after one, this waits a
  // little for the cause.
  const std::optional<pb::FaultNotice>& Ask(bool lost_peer);
  const std::optional<pb::FaultNotice>& notice() const { return notice_; }
  // Unless another machine has said as much.
  void Announce(pb::FaultNotice notice);
  // For the successor of a lost machine: the others may still be waiting for that one.
  void AnnounceLoss(const std::string& dir, uint64_t job_id);

 private:
  void Write(const std::string& path, const pb::FaultNotice& notice);
  void Look();
  void KeepLooking();

  Surroundings& around_;
  Redactor redactor_;
  std::string path_;
  uint64_t job_id_ = 0;
  std::string announced_;
  bool loss_announced_ = false;
  std::optional<pb::FaultNotice> notice_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
