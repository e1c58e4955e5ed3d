#include "recovery/launch/inherited_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cerrno>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "re2/re2.h"

namespace relight {
namespace {

constexpr int64_t kMostRead = 16 << 20;
constexpr int kWriterPatienceMs = 200;

std::string PathOf(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

bool InForeground(int terminal) { return tcgetpgrp(terminal) == getpgrp(); }

// A file with all that will ever come through `pipe`, which keeps it too. Invalid if its writer
// goes on.
UniqueFd CopyOfWholePipe(int pipe) {
  pollfd closed{pipe, 0, 0};
  int size = 0;
  int ends[2];
  if (poll(&closed, 1, kWriterPatienceMs) != 1 || ioctl(pipe, FIONREAD, &size) != 0 ||
      pipe2(ends, O_CLOEXEC) != 0) {
    return {};
  }
  const UniqueFd out(ends[0]);
  const UniqueFd in(ends[1]);
  fcntl(in.get(), F_SETPIPE_SZ, fcntl(pipe, F_GETPIPE_SZ));
  UniqueFd copy(memfd_create("relight-input", MFD_CLOEXEC));
  std::string bytes(size, '\0');
  const bool whole = size == 0 || (tee(pipe, in.get(), size, SPLICE_F_NONBLOCK) == size &&
                                   read(out.get(), bytes.data(), size) == size &&
                                   write(copy.get(), bytes.data(), size) == size);
  return whole ? std::move(copy) : UniqueFd();
}

}  // namespace

std::vector<std::unique_ptr<InheritedInput>> InheritedInput::AllOf(
    EventLoop& loop, const std::vector<std::string>& command) {
  static const LazyRE2 kDescriptor = {R"((?:/dev|/proc/self)/fd/(\d+)$)"};
  std::set<int> descriptors = {STDIN_FILENO};
  for (const std::string& word : command) {
    if (int fd = 0; RE2::PartialMatch(word, *kDescriptor, &fd) && fcntl(fd, F_GETFD) == 0 &&
                    (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) {
      descriptors.insert(fd);
    }
  }
  std::vector<std::unique_ptr<InheritedInput>> inputs;
  inputs.reserve(descriptors.size());
  for (int fd : descriptors) inputs.push_back(std::make_unique<InheritedInput>(loop, fd));
  return inputs;
}

InheritedInput::InheritedInput(EventLoop& loop, int fd)
    : fd_(fd), is_terminal_(isatty(fd) != 0), file_(FileVersion::Of(PathOf(fd), kMostRead)) {
  struct stat facts{};
  fstat(fd, &facts);
  if (file_) start_ = lseek(fd, 0, SEEK_CUR);
  if (S_ISFIFO(facts.st_mode)) copy_ = CopyOfWholePipe(fd);
  const bool is_stream = S_ISFIFO(facts.st_mode) || S_ISSOCK(facts.st_mode);
  // In the background it is the shell that reads a terminal.
  if (is_terminal_ ? InForeground(fd) : is_stream && !copy_.valid()) WatchForReads(loop);
}

void InheritedInput::WatchForReads(EventLoop& loop) {
  reads_.reset(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  if (inotify_add_watch(reads_.get(), PathOf(fd_).c_str(), IN_ACCESS | IN_ONESHOT) < 0) {
    spent_ = !is_terminal_;  // There is no telling. A terminal at least asks again.
    return;
  }
  watch_ = loop.OnReadable(reads_.get(), [this] { NoticeReads(); });
}

void InheritedInput::NoticeReads() {
  pollfd event{reads_.get(), POLLIN, 0};
  if (!watch_.active() || poll(&event, 1, 0) != 1) return;
  spent_ = !is_terminal_ || InForeground(fd_);
  watch_ = {};
}

void InheritedInput::LeaveTerminal() {
  NoticeReads();
  DistrustTerminal();
}

void InheritedInput::DistrustTerminal() {
  if (is_terminal_) watch_ = {};
}

std::string InheritedInput::Name() const {
  return fd_ == STDIN_FILENO ? "standard input" : absl::StrCat("/dev/fd/", fd_);
}

absl::Status InheritedInput::CheckUnspent() {
  NoticeReads();
  if (!spent_) return absl::OkStatus();
  return MismatchError(
      absl::StrCat("the program has read from ", Name(),
                   ", which cannot be rewound for a restart. The same command, with "
                   "the same input, continues the run. Input from a file needs no such help."));
}

std::function<absl::Status()> InheritedInput::FileCheck() const {
  return [file = file_, fd = fd_, name = Name()] {
    if (!file || !file->IsReplacedAt(PathOf(fd))) return absl::OkStatus();
    return MismatchError(absl::StrCat(
        "the file behind ", name,
        " has changed since this command began, so a restart would read "
        "other input. The same command continues the run with the file as it is then."));
  };
}

absl::Status InheritedInput::GiveAgain(Launch& launch, bool beside) {
  RETURN_IF_ERROR(CheckUnspent());
  if (!file_ && !copy_.valid()) {
    if (beside) launch.descriptors[fd_] = Launch::kNull;
    return absl::OkStatus();
  }
  const int source = file_ ? fd_ : copy_.get();
  // Opening it anew gives it a position of its own, but takes the right to open it.
  given_.reset(beside ? open(PathOf(source).c_str(), O_RDONLY | O_CLOEXEC)
                      : fcntl(source, F_DUPFD_CLOEXEC, 0));
  if (lseek(given_.get(), start_, SEEK_SET) < 0) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot rewind ", Name()));
  }
  launch.descriptors[fd_] = given_.get();
  return absl::OkStatus();
}

}  // namespace relight
