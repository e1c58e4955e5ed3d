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

  // From now on, looks in `dir` for a machine that cannot start, whenever no job is under way.
  void Expect(const std::string& dir);
  bool expected() const { return expecting_since_ns_.has_value(); }
  // From now on, looks in `dir` for a notice that this job has failed.
  void Follow(const std::string& dir, uint64_t job_id);
  bool following() const { return job_id_.has_value(); }

  // Another machine's word on the job. A lost peer is only a symptom, so after one, this waits a
  // little for the cause. It runs the loop, and so does Announce.
  const std::optional<pb::FaultNotice>& Ask(bool lost_peer);
  const std::optional<pb::FaultNotice>& notice() const { return notice_; }
  // Unless another machine has said as much.
  void Announce(pb::FaultNotice notice);
  // For a command that ends before its first attempt.
  void AnnounceRefusal(const absl::Status& why, int exit_code);
  // For the successor of a lost machine: the others may still be waiting for that one.
  void AnnounceLoss(const std::string& dir, uint64_t job_id);

 private:
  void Write(const pb::FaultNotice& notice);
  void Look(const Done& done);
  void Hear(const std::string& text);
  void KeepLooking();

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  StopRequest& stop_;
  Redactor redactor_;
  std::string path_;
  std::optional<uint64_t> job_id_;
  bool job_has_failed_ = false;
  std::optional<int64_t> expecting_since_ns_;
  bool is_first_try_ = false;             // Of this task, in its step of Slurm.
  std::optional<std::string> last_text_;  // Unset before the first look.
  std::string announced_;
  bool loss_announced_ = false;
  std::optional<pb::FaultNotice> notice_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
