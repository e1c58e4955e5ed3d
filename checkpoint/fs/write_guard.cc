#include "checkpoint/fs/write_guard.h"

#include <unistd.h>

#include <mutex>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace relight {
namespace {

struct Guarded {
  std::mutex mutex;
  std::multiset<std::string> paths;
};

Guarded& All() {
  static auto* const all = new Guarded;
  return *all;
}

std::multiset<std::string> Paths() {
  const std::lock_guard lock(All().mutex);
  return All().paths;
}

}  // namespace

WriteGuard::WriteGuard(std::string path) : path_(std::move(path)) {
  const std::lock_guard lock(All().mutex);
  All().paths.insert(path_);
}

WriteGuard::~WriteGuard() {
  const std::lock_guard lock(All().mutex);
  All().paths.extract(path_);
}

absl::Status WriteGuard::CheckAll() {
  for (const std::string& path : Paths()) {
    if (access(path.c_str(), F_OK) != 0) continue;
    return MakeError(ErrorKind::kInUse,
                     absl::StrCat("another run has taken ", path.substr(0, path.rfind('/')),
                                  " over, so this one writes nothing more"));
  }
  return absl::OkStatus();
}

}  // namespace relight
