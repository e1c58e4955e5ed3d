#include "recovery/supervisor/other_machines.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "checkpoint/fs/files.h"
#include "proto/json.h"

namespace relight {
namespace {

constexpr char kNoticeName[] = "last-fault.json";
constexpr uint64_t kMaxNoticeBytes = 64 << 10;
constexpr absl::Duration kLookInterval = absl::Milliseconds(250);
constexpr absl::Duration kTimeToHearCause = absl::Seconds(2);

// "4", or torchrun's "2:4".
int Most(std::string_view range) {
  int most = 0;
  return absl::SimpleAtoi(range.substr(range.rfind(':') + 1), &most) ? most : 1;
}

bool IsSet(const char* variable) { return std::getenv(variable) != nullptr; }

int Weight(const pb::FaultNotice& notice) {
  if (notice.exit_code() != 0) return 2;
  return notice.fault().kind() != pb::COMMUNICATION ? 1 : 0;
}

}  // namespace

int MostMachines(const std::vector<std::string>& command) {
  int most = 1;
  for (const char* name :
       {"SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE", "PET_NNODES"}) {
    if (const char* value = std::getenv(name)) most = std::max(most, Most(value));
  }
  for (size_t i = 0; i < command.size(); ++i) {
    std::string_view word = command[i];
    if (word == "--nnodes" && i + 1 < command.size()) most = std::max(most, Most(command[i + 1]));
    if (absl::ConsumePrefix(&word, "--nnodes=")) most = std::max(most, Most(word));
  }
  return most;
}

bool RunsInsideRank() { return IsSet("TORCHELASTIC_RUN_ID") || IsSet("OMPI_COMM_WORLD_RANK"); }

void OtherMachines::Follow(const std::string& dir, uint64_t job_id) {
  if (following() && job_id == job_id_) return;
  path_ = JoinPath(dir, kNoticeName);
  job_id_ = job_id;
  notice_.reset();
  KeepLooking();
}

void OtherMachines::KeepLooking() {
  next_look_ = around_.loop.After(kLookInterval, [this] {
    Look();
    KeepLooking();
  });
}

void OtherMachines::Look() {
  const absl::StatusOr<std::string> text = ReadWholeFile(RealFileSystem(), path_, kMaxNoticeBytes);
  pb::FaultNotice found;
  if (!text.ok() || *text == announced_ || !FromJson(*text, found).ok()) return;
  if (found.job_id() == job_id_ && (!notice_ || Weight(found) > Weight(*notice_))) notice_ = found;
}

const std::optional<pb::FaultNotice>& OtherMachines::Ask(bool lost_peer) {
  if (following()) Look();
  if (following() && lost_peer) {
    around_.Await([&] { return (notice_ && Weight(*notice_) > 0) || around_.stop.requested(); },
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
  FileSystem& fs = RealFileSystem();
  const std::string draft = absl::StrCat(path, ".", std::random_device()());
  absl::Status written = WriteWholeFile(fs, draft, announced_);
  if (written.ok()) written = fs.Rename(draft, path);
  if (written.ok()) return;
  fs.Remove(draft).IgnoreError();
  around_.console.Say("cannot tell the job's other machines: ", written.message());
}

}  // namespace relight
