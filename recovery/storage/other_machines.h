// The other machines of a job. Supervisors share only the run directory, so they speak through it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "proto/control.pb.h"
#include "recovery/journal/privacy.h"
#include "recovery/loop/file_thread.h"
#include "recovery/loop/steps.h"
#include "recovery/loop/stop_request.h"

namespace relight {

// For the loop's thread. Only `files` touches the notice.
class OtherMachines {
 public:
  OtherMachines(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop)
      : loop_(loop), console_(console), files_(files), stop_(stop) {}

  // No notice will repeat a part of it.
  void KeepPrivate(const pb::Event::Started& command) { redactor_.Add(command); }

  // From now on, looks in `dir` for a notice that this job has failed.
  void Follow(const std::string& dir, uint64_t job_id);
  bool following() const { return !path_.empty(); }

  // Another machine's word on the job. A lost peer is only a symptom, so after one, this waits a
  // little for the cause. It runs the loop, and so does Announce.
  const std::optional<pb::FaultNotice>& Ask(bool lost_peer);
  const std::optional<pb::FaultNotice>& notice() const { return notice_; }
  // Unless another machine has said as much.
  void Announce(pb::FaultNotice notice);
  // For the successor of a lost machine: the others may still be waiting for that one.
  void AnnounceLoss(const std::string& dir, uint64_t job_id);

 private:
  void Write(const std::string& path, const pb::FaultNotice& notice);
  void Look(const Done& done);
  void KeepLooking();

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  StopRequest& stop_;
  Redactor redactor_;
  std::string path_;
  uint64_t job_id_ = 0;
  std::string announced_;
  bool loss_announced_ = false;
  std::optional<pb::FaultNotice> notice_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
