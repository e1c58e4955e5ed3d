#include "recovery/storage/other_machines.h"

#include <random>
#include <utility>

#include "checkpoint/fs/files.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr char kNoticeName[] = "last-fault.json";
constexpr uint64_t kMaxNoticeBytes = 64 << 10;
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);
constexpr absl::Duration kTimeToHearCause = absl::Seconds(2);

int Weight(const pb::FaultNotice& notice) {
  if (notice.exit_code() != 0) return 2;
  return notice.fault().kind() != pb::COMMUNICATION ? 1 : 0;
}

}  // namespace

void OtherMachines::Follow(const std::string& dir, uint64_t job_id) {
  if (following() && job_id == job_id_) return;
  path_ = JoinPath(dir, kNoticeName);
  job_id_ = job_id;
  notice_.reset();
  KeepLooking();
}

void OtherMachines::KeepLooking() {
  next_look_ =
      loop_.After(kLookInterval, [this] { Look([this](const absl::Status&) { KeepLooking(); }); });
}

void OtherMachines::Look(const Done& done) {
  const auto read = [path = path_] {
    return ReadWholeFile(RealFileSystem(), path, kMaxNoticeBytes);
  };
  files_.Call(read, WithValue(done, [this, own = announced_](const std::string& text) {
                pb::FaultNotice found;
                if (text == own || !FromJson(text, found).ok() || found.job_id() != job_id_) return;
                if (!notice_ || Weight(found) > Weight(*notice_)) notice_ = found;
              }));
}

const std::optional<pb::FaultNotice>& OtherMachines::Ask(bool lost_peer) {
  if (following()) RunToEnd(loop_, [this](const Done& done) { Look(done); }).IgnoreError();
  if (following() && lost_peer) {
    stop_.Await([&] { return (notice_ && Weight(*notice_) > 0) || stop_.requested(); },
                kTimeToHearCause);
  }
  return notice_;
}

void OtherMachines::Announce(pb::FaultNotice notice) {
  if (!following() || (Ask(false) && Weight(*notice_) >= Weight(notice))) return;
  notice.set_job_id(job_id_);
  notice.set_message(redactor_.Redact(notice.message()));
  if (notice.has_fault())
    notice.mutable_fault()->set_error(redactor_.Redact(notice.fault().error()));
  Write(path_, notice);
}

void OtherMachines::AnnounceLoss(const std::string& dir, uint64_t job_id) {
  if (std::exchange(loss_announced_, true)) return;
  pb::FaultNotice notice;
  notice.set_job_id(job_id);
  notice.mutable_fault()->set_kind(pb::KILLED);
  notice.mutable_fault()->set_step(-1);
  notice.mutable_fault()->set_error("another machine of the job was lost, and has been replaced");
  Write(JoinPath(dir, kNoticeName), notice);
}

void OtherMachines::Write(const std::string& path, const pb::FaultNotice& notice) {
  announced_ = ToJson(notice) + "\n";
  const auto write = [path, text = announced_] {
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
