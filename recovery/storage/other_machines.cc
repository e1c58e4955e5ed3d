#include "recovery/storage/other_machines.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/record.h"
#include "checkpoint/fs/files.h"
#include "proto/json.h"
#include "recovery/journal/journal.h"
#include "recovery/launch/launchers.h"

namespace relight {
namespace {

constexpr char kNoticeName[] = "last-fault.json";
constexpr uint64_t kMaxNoticeBytes = 64 << 10;
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);
constexpr absl::Duration kTimeToHearCause = absl::Seconds(2);
constexpr absl::Duration kTimeForAllToLook = absl::Seconds(3);  // From this machine's start.
constexpr size_t kMaxMessageBytes = 4000;

// Ranks agree on a job's number only once all have met. Until then a notice has this upper half,
// which no job has, and a random lower half that tells it from any earlier notice.
uint64_t StartTag() { return Crc32c(SlurmStep()) | uint32_t{1} << 31; }

// Names the step of Slurm in which this task last had a command that failed.
std::string FailedStepPath(const std::string& notice_path) {
  return absl::StrCat(ParentOf(notice_path), "/", kMachinesFolder, "/failed-task-", SlurmTask());
}

// If so, any notice with this step's tag is meant for this command, however old it is.
bool IsFirstTryInStep(const std::string& notice_path) {
  if (SlurmStep().empty()) return false;
  const auto failed = ReadWholeFile(RealFileSystem(), FailedStepPath(notice_path), kMaxNoticeBytes);
  return failed.ok() ? *failed != SlurmStep() : absl::IsNotFound(failed.status());
}

absl::Status NoteFailedStep(const std::string& notice_path) {
  const std::string path = FailedStepPath(notice_path);
  RETURN_IF_ERROR(EnsureDir(RealFileSystem(), ParentOf(path)));
  return WriteWholeFile(RealFileSystem(), path, SlurmStep());
}

int Weight(const pb::FaultNotice& notice) {
  if (notice.exit_code() != 0) return 2;
  return notice.fault().kind() != pb::COMMUNICATION ? 1 : 0;
}

}  // namespace

void OtherMachines::Expect(const std::string& dir) {
  path_ = JoinPath(dir, kNoticeName);
  expecting_since_ns_ = MonotonicNanos();
  files_.Call([path = path_]() -> absl::StatusOr<bool> { return IsFirstTryInStep(path); },
              WithValue([](const absl::Status&) {}, [this](bool is) { is_first_try_ = is; }));
  Look([this](const absl::Status&) { KeepLooking(); });
}

void OtherMachines::Follow(const std::string& dir, uint64_t job_id) {
  if (job_id == job_id_) return;
  path_ = JoinPath(dir, kNoticeName);
  job_id_ = job_id;
  job_has_failed_ = false;
  notice_.reset();
  KeepLooking();
}

void OtherMachines::KeepLooking() {
  next_look_ =
      loop_.After(kLookInterval, [this] { Look([this](const absl::Status&) { KeepLooking(); }); });
}

void OtherMachines::Look(const Done& done) {
  const auto read = [path = path_] {
    auto text = ReadWholeFile(RealFileSystem(), path, kMaxNoticeBytes);
    return absl::IsNotFound(text.status()) ? std::string() : text;
  };
  files_.Call(read, WithValue(done, [this, own = announced_](const std::string& text) {
                if (text != own) Hear(text);
                last_text_ = text;
              }));
}

void OtherMachines::Hear(const std::string& text) {
  pb::FaultNotice found;
  if (!FromJson(text, found).ok()) return;
  // Only a step of Slurm can show that what was there before is not of an earlier start.
  const bool is_new = last_text_ ? *last_text_ != text : is_first_try_;
  // While a job trains, all its machines are there.
  const bool is_of_this_start = expected() && found.job_id() >> 32 == StartTag() && is_new &&
                                (!following() || job_has_failed_);
  if (found.job_id() != job_id_ && !is_of_this_start) return;
  job_has_failed_ = true;
  if (!notice_ || Weight(found) > Weight(*notice_)) notice_ = found;
}

const std::optional<pb::FaultNotice>& OtherMachines::Ask(bool lost_peer) {
  if (!path_.empty()) RunToEnd(loop_, [this](const Done& done) { Look(done); }).IgnoreError();
  if (following() && lost_peer) {
    stop_.Await([&] { return (notice_ && Weight(*notice_) > 0) || stop_.requested(); },
                kTimeToHearCause);
  }
  return notice_;
}

void OtherMachines::Announce(pb::FaultNotice notice) {
  if (path_.empty()) return;
  if (notice.exit_code() != 0 && !SlurmStep().empty())
    files_.Post([path = path_] { NoteFailedStep(path).IgnoreError(); });
  if (!following()) {
    loop_.RunUntil(
        [this] { return notice_ || stop_.requested(); },
        std::max(kTimeForAllToLook - Since(expecting_since_ns_.value_or(0)), absl::ZeroDuration()));
  }
  job_has_failed_ = true;
  if (Ask(false) && Weight(*notice_) >= Weight(notice)) return;
  notice.set_job_id(job_id_.value_or(StartTag() << 32 | std::random_device()()));
  notice.set_message(ValidUtf8(redactor_.Redact(notice.message()).substr(0, kMaxMessageBytes)));
  if (notice.has_fault())
    notice.mutable_fault()->set_error(redactor_.Redact(notice.fault().error()));
  Write(notice);
}

void OtherMachines::AnnounceRefusal(const absl::Status& why, int exit_code) {
  // Unless Slurm says that it is part of the job, this may be a second command beside a good one.
  if (ErrorKindOf(why) == ErrorKind::kInUse && SlurmStep().empty()) return;
  pb::FaultNotice notice;
  notice.set_exit_code(exit_code);
  notice.set_message(ValidUtf8(why.message()));
  Announce(notice);
}

void OtherMachines::AnnounceLoss(const std::string& dir, uint64_t job_id) {
  if (std::exchange(loss_announced_, true)) return;
  pb::FaultNotice notice;
  notice.set_job_id(job_id);
  notice.mutable_fault()->set_kind(pb::KILLED);
  notice.mutable_fault()->set_step(-1);
  notice.mutable_fault()->set_error("another machine of the job was lost, and has been replaced");
  path_ = JoinPath(dir, kNoticeName);
  Look([this, notice](const absl::Status&) {
    // Machines that start later have yet to read that the run has ended.
    if (!notice_ || notice_->exit_code() == 0) Write(notice);
  });
}

void OtherMachines::Write(const pb::FaultNotice& notice) {
  announced_ = ToJson(notice) + "\n";
  const auto write = [path = path_, text = announced_] {
    FileSystem& fs = RealFileSystem();
    const std::string draft = absl::StrCat(path, ".", std::random_device()());
    absl::Status written = WriteWholeFile(fs, draft, text);
    if (written.ok()) written = fs.Rename(draft, path);
    if (!written.ok()) fs.Remove(draft).IgnoreError();
    return written;
  };
  files_.Call(write, [this](const absl::Status& written) {
    if (!written.ok()) console_.Say("cannot tell the job's other machines: ", written.message());
  });
}

}  // namespace relight
