#include "recovery/loop/console.h"

#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "absl/strings/str_split.h"
#include "base/message.h"
#include "base/write_all.h"
#include "recovery/loop/signals.h"

namespace relight {
namespace {

bool LeadToSamePlace(int one, int other) {
  struct stat a{};
  struct stat b{};
  return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
         a.st_ino == b.st_ino;
}

}  // namespace

void Outlet::Write(std::string_view bytes) {
  if (bytes.empty()) return;
  mid_line_ = bytes.back() != '\n';
  if (queue_.size() < kDropBytes) queue_.append(bytes);
  if (!writing_) WriteQueue();
}

void Outlet::WriteQueue() {
  writing_ = !queue_.empty();
  if (!writing_) return;
  thread_.Call([fd = fd_, bytes = std::exchange(queue_, "")] { return WriteAll(fd, bytes); },
               [this](const absl::Status& /*ignored*/) { WriteQueue(); });
}

Console::Console(EventLoop& loop, int out_fd, int error_fd) {
  FillStandardDescriptors();
  outlets_[kStdout] = std::make_shared<Outlet>(loop, out_fd);
  outlets_[kStderr] = LeadToSamePlace(out_fd, error_fd) ? outlets_[kStdout]
                                                        : std::make_shared<Outlet>(loop, error_fd);
}

void Console::SayText(std::string_view text) {
  std::string lines = outlet(kStderr).mid_line() ? "\n" : "";
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    absl::StrAppend(&lines, "relight: ", Printable(line), "\n");
  }
  outlet(kStderr).Write(lines);
}

bool Console::flushed() const { return outlet(kStdout).empty() && outlet(kStderr).empty(); }

}  // namespace relight
