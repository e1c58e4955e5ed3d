// Room on the run's disk and in shared memory. Creates nothing.
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "cli/doctor/probes/probes.h"

namespace relight::doctor {
namespace {

namespace fs = std::filesystem;

uint64_t LargestCheckpoint(const fs::path& run_dir) {
  uint64_t largest = 0;
  std::error_code error;
  const fs::directory_iterator end;
  for (fs::directory_iterator one(run_dir / "checkpoints", error); one != end;
       one.increment(error)) {
    uint64_t bytes = 0;
    for (fs::directory_iterator file(*one, error); file != end; file.increment(error)) {
      const uint64_t size = file->file_size(error);
      if (!error) bytes += size;
    }
    largest = std::max(largest, bytes);
  }
  return largest;
}

Room Measure(const std::string& path) {
  Room room;
  room.set_path(path);
  // A folder that does not exist yet will be made in the nearest one that does.
  std::error_code error;
  fs::path folder = fs::absolute(path, error);
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();

  struct statfs space{};
  if (!fs::is_directory(folder, error)) {
    room.set_error(folder.string() + " is not a folder");
  } else if (access(folder.c_str(), W_OK) != 0 || statfs(folder.c_str(), &space) != 0) {
    room.set_error(folder.string() + ": " + std::strerror(errno));
  }
  room.set_total_bytes(space.f_blocks * space.f_frsize);
  room.set_free_bytes(space.f_bavail * space.f_frsize);
  room.set_out_of_inodes(space.f_files > 0 && space.f_ffree == 0);
  room.set_in_memory(space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC);
  return room;
}

}  // namespace

void ProbeRoom(const Request& request, Facts& facts) {
  *facts.mutable_shared_memory() = Measure("/dev/shm");
  PrintFacts(facts);
  std::error_code error;
  const std::string dir = request.dir().empty() ? fs::current_path(error).string() : request.dir();
  *facts.mutable_disk() = Measure(dir);
  facts.mutable_disk()->set_checkpoint_bytes(LargestCheckpoint(dir));
}

}  // namespace relight::doctor
