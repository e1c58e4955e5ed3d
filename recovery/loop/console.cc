#include "recovery/loop/console.h"

#include <sys/stat.h>

#include "absl/strings/str_split.h"
#include "base/message.h"
#include "recovery/loop/outlet.h"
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

Console::Console(EventLoop& loop, int out_fd, int error_fd) {
  FillStandardDescriptors();
  outlets_[kStdout] = std::make_shared<Outlet>(loop, out_fd);
  outlets_[kStderr] = LeadToSamePlace(out_fd, error_fd) ? outlets_[kStdout]
                                                        : std::make_shared<Outlet>(loop, error_fd);
}

Console::~Console() = default;

void Console::SayText(std::string_view text) {
  std::string lines = outlet(kStderr).mid_line() ? "\n" : "";
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    absl::StrAppend(&lines, "relight: ", Printable(line), "\n");
  }
  outlet(kStderr).Write(lines);
}

bool Console::flushed() const { return outlet(kStdout).empty() && outlet(kStderr).empty(); }

}  // namespace relight
