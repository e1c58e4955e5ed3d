// Whether checkpoints and data loaders have room.
#include <algorithm>

#include "base/message.h"
#include "cli/doctor/findings/checks.h"

namespace relight::doctor {
namespace {

constexpr uint64_t kFull = 10'000'000;
constexpr uint64_t kTight = 1'000'000'000;

std::string Describe(const Room& room) {
  return absl::StrCat(room.path(), " has ", FormatBytes(room.free_bytes()), " free");
}

void EvaluateDisk(const Room& disk, const Check& check) {
  const std::string make_room = "Delete files there, or choose another folder with --dir.";
  const uint64_t checkpoint = disk.checkpoint_bytes();
  const std::string summary =
      absl::StrCat(Describe(disk),
                   checkpoint == 0 ? "" : "; a checkpoint takes " + FormatBytes(checkpoint), ".");
  if (!disk.error().empty()) {
    check.Problem(absl::StrCat("Cannot write to ", disk.path(), ": ", disk.error(), "."),
                  "Choose a folder that you can write to with --dir.");
  } else if (disk.out_of_inodes()) {
    check.Problem(disk.path() + " is out of inodes: no file can be made.", make_room);
  } else if (disk.total_bytes() == 0) {
    check.Note(disk.path() + " does not say how much room it has.");
  } else if (disk.free_bytes() < std::max(kFull, checkpoint)) {
    check.Problem(summary, make_room);
  } else if (disk.free_bytes() < std::max(kTight, 2 * checkpoint)) {
    check.Warning(summary, make_room);
  } else if (disk.in_memory()) {
    check.Warning(disk.path() + " is in memory, so its checkpoints go when the machine does.",
                  "Choose a folder on a disk with --dir, or add --mirror.");
  } else {
    check.Ok(summary);
  }
}

void EvaluateSharedMemory(const Room& room, const Check& check) {
  if (room.error().empty() && (room.total_bytes() == 0 || room.free_bytes() >= kTight)) {
    return check.Ok(room.total_bytes() == 0 ? room.path() + " has no limit."
                                            : Describe(room) + ".");
  }
  check.Warning(absl::StrCat(room.error().empty() ? Describe(room) : room.error(),
                             ". PyTorch's loader workers and NCCL fail when it fills."),
                "In Docker, add `--shm-size=8g`; elsewhere, delete stale files in /dev/shm.");
}

}  // namespace

void EvaluateRoom(const Facts& facts, Report& report) {
  if (facts.has_disk()) EvaluateDisk(facts.disk(), Check(report, "disk"));
  if (facts.has_shared_memory()) {
    EvaluateSharedMemory(facts.shared_memory(), Check(report, "shared_memory"));
  }
}

}  // namespace relight::doctor
