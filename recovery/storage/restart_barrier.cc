#include "recovery/storage/restart_barrier.h"

#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "base/status_macros.h"
#include "checkpoint/fs/files.h"

namespace relight {
namespace {

constexpr absl::Duration kLimit = absl::Seconds(5);
constexpr absl::Duration kPausePerMachine = absl::Milliseconds(5);  // Each lists all the files.

std::string Folder(const RestartBarrier::Share& share) {
  return JoinPath(share.dir, "machines/ended");
}

std::string Prefix(const RestartBarrier::Share& share) {
  return absl::StrCat(absl::Hex(share.job_id), "-");
}

absl::Status SayEnded(const RestartBarrier::Share& share) {
  FileSystem& fs = RealFileSystem();
  RETURN_IF_ERROR(EnsureDirs(fs, Folder(share)));
  const std::string name = absl::StrCat(Prefix(share), share.lowest_rank, "-", share.ranks_here);
  RETURN_IF_ERROR(WriteWholeFile(fs, JoinPath(Folder(share), name), ""));
  if (share.lowest_rank != 0) return absl::OkStatus();
  // All machines were in this job, so none still waits for an earlier one.
  ASSIGN_OR_RETURN(const auto names, fs.List(Folder(share)));
  for (const std::string& old : names) {
    if (old.rfind(Prefix(share), 0) != 0) fs.Remove(JoinPath(Folder(share), old)).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status CheckAllEnded(const RestartBarrier::Share& share) {
  ASSIGN_OR_RETURN(const auto names, RealFileSystem().List(Folder(share)));
  int64_t ended = 0;
  for (const std::string& name : names) {
    int count = 0;
    if (name.rfind(Prefix(share), 0) == 0 &&
        absl::SimpleAtoi(name.substr(name.rfind('-') + 1), &count)) {
      ended += count;
    }
  }
  return ended >= share.ranks ? absl::OkStatus() : absl::UnavailableError("ranks are left");
}

}  // namespace

std::optional<bool> RestartBarrier::Pass() {
  if (!share_) return std::nullopt;
  const Share share = *std::exchange(share_, std::nullopt);
  const int64_t began_ns = MonotonicNanos();
  const auto stopped = [this] { return stop_.requested(); };
  files_.Post([share] { SayEnded(share).IgnoreError(); });  // The others then wait out the limit.
  while (Since(began_ns) < kLimit && !stopped()) {
    const auto answer = std::make_shared<std::optional<absl::Status>>();
    files_.Call([share] { return CheckAllEnded(share); },
                [answer](const absl::Status& status) { *answer = status; });
    stop_.Await([&] { return answer->has_value() || stopped(); }, kLimit - Since(began_ns));
    if (*answer == absl::OkStatus()) return true;
    stop_.Await(stopped, kPausePerMachine * share.ranks / share.ranks_here);
  }
  return false;
}

}  // namespace relight
