#include "recovery/workers/directory_names.h"

#include "proto/options/folders.h"

namespace relight {

absl::StatusOr<bool> DirectoryNames::IsOpenAlready(Worker& worker, const std::string& dir) const {
  const std::set<std::string>& own = worker.named_dirs();
  // Once a training is over, a restart may well pass it by and go on to the next.
  const bool is_another =
      worker.Trainers().empty() ? finished_ && all_.count(dir) == 0 : own.count(dir) == 0;
  if (is_another) return SecondRunError(first_, dir);
  return !first_.empty() && own.count(first_) == 0;
}

void DirectoryNames::NoteOpened(Worker& worker, const std::string& dir) {
  if (first_.empty()) first_ = dir;
  all_.insert(dir);
  worker.named_dirs().insert(dir);
}

}  // namespace relight
