#include "recovery/journal/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"
#include "proto/json.h"
#include "recovery/journal/reader.h"

namespace relight {
namespace {

bool EndsMidLine(int fd) {
  struct stat info{};
  char last = '\n';
  return fstat(fd, &info) == 0 && info.st_size > 0 && pread(fd, &last, 1, info.st_size - 1) == 1 &&
         last != '\n';
}

}  // namespace

std::string HomeOf(const std::string& run_dir, int machine) {
  return machine == 0 ? run_dir : absl::StrCat(run_dir, "/", kMachinesFolder, "/", machine);
}

absl::Status ReadJournal(const std::string& run_dir,
                         absl::FunctionRef<void(const pb::Event&)> visit) {
  return JournalReader(run_dir).Read(/*may_grow=*/false, visit);
}

absl::Status AppendToJournal(const std::string& run_dir, const pb::Event& event,
                             Durability durability) {
  const std::string path = absl::StrCat(run_dir, "/", kJournalName);
  const auto failure = [&] {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot write ", path));
  };
  // Opened each time, so that the journal goes on after a mount has dropped and come back.
  const UniqueFd file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) return failure();

  const std::string line = absl::StrCat(EndsMidLine(file.get()) ? "\n" : "", ToJson(event), "\n");
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), rest.data(), rest.size()));
    if (written < 0) return failure();
    rest.remove_prefix(written);
  }
  // Some mounts cannot sync, and say so with EINVAL.
  if (durability == Durability::kSynced && fdatasync(file.get()) != 0 && errno != EINVAL) {
    return failure();
  }
  return absl::OkStatus();
}

}  // namespace relight
