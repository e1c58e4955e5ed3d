#include "recovery/overlay/stopped_call.h"

#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <filesystem>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"

namespace relight::overlay {
namespace {

constexpr uint64_t kRedZoneBytes = 128;  // Below the stack pointer, yet in use.
constexpr size_t kWord = sizeof(long);

Use UseOfOpen(int flags) {
  if ((flags & O_PATH) != 0) return Use::kLook;
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) return Use::kCreate;
  if ((flags & O_TRUNC) != 0) return Use::kOverwrite;
  return (flags & (O_ACCMODE | O_CREAT)) != 0 ? Use::kChange : Use::kRead;
}

// A socket's path has at most 107 bytes, so its folder is named by a descriptor of ours.
std::string ShortName(const std::filesystem::path& path) {
  static auto* const folders = new std::map<std::string, UniqueFd>;
  UniqueFd& folder = (*folders)[path.parent_path()];
  const UniqueFd now(open(path.parent_path().c_str(), O_PATH));
  folder.reset(folder.valid() ? dup2(now.get(), folder.release()) : dup(now.get()));
  return absl::StrCat("/proc/", getpid(), "/fd/", folder.get(), "/", path.filename().string());
}

}  // namespace

StoppedCall::StoppedCall(pid_t thread) : thread_(thread) {
  ptrace(PTRACE_GETREGS, thread, nullptr, &original_);
  changed_ = original_;
}

bool StoppedCall::Redirect(Layer& layer) {
  const auto call = Calls().find(static_cast<int>(original_.orig_rax));
  if (call == Calls().end()) return false;
  for (const FileArgument& file : call->second) {
    const Answer answer = file.form == FileArgument::kSocket ? RedirectSocket(layer, file)
                                                             : RedirectPath(layer, file);
    if (!answer) continue;
    changed_ = original_;
    changed_.orig_rax = -1;
    changed_.rax = -*answer;
    ptrace(PTRACE_SETREGS, thread_, nullptr, &changed_);
    return false;
  }
  return stack_bytes_ > 0 && ptrace(PTRACE_SETREGS, thread_, nullptr, &changed_) == 0;
}

StoppedCall::Answer StoppedCall::RedirectPath(Layer& layer, const FileArgument& file) {
  const uint64_t address = file.path == FileArgument::kNone ? 0 : Argument(file.path);
  std::optional<std::string> path = address == 0 ? "" : ReadText(address, PATH_MAX);
  if (!path) return EFAULT;
  if (path->empty()) {
    // The mode or times of a real file that is open for reading.
    const bool changes = file.use == Use::kChange && file.descriptor != FileArgument::kNone;
    return changes && layer.Protects(PathOfDescriptor(file.descriptor)) ? Answer(0) : std::nullopt;
  }
  if (path->front() != '/') {
    const std::string start = PathOfDescriptor(file.descriptor);
    if (start.empty() || start.front() != '/') return EBADF;
    path = absl::StrCat(start, "/", *path);
  }

  const int flags = file.flags == FileArgument::kNone ? 0 : static_cast<int>(Argument(file.flags));
  Use use = file.use;
  bool follow = file.form == FileArgument::kFollowed ? (flags & AT_SYMLINK_NOFOLLOW) == 0
                                                     : (flags & AT_SYMLINK_FOLLOW) != 0;
  if (file.form == FileArgument::kOpened) {
    use = UseOfOpen(flags);
    follow = (flags & O_NOFOLLOW) == 0 && use != Use::kCreate;
  }
  const Redirection to = layer.Redirect(*path, use, follow);
  if (to.error != 0) return to.error;
  return to.path.empty() ? std::nullopt : Substitute(file.path, to.path);
}

StoppedCall::Answer StoppedCall::RedirectSocket(Layer& layer, const FileArgument& file) {
  const std::string family = {AF_UNIX, 0};
  const uint64_t address = Argument(file.path);
  const auto length = static_cast<socklen_t>(Argument(file.path + 1));
  if (length <= family.size() || ReadText(address, family.size()) != family.c_str()) {
    return std::nullopt;
  }
  std::string path = ReadText(address + family.size(), length - family.size()).value_or("");
  if (path.empty()) return std::nullopt;  // An abstract one is no file.
  if (path.front() != '/') path = absl::StrCat(PathOfDescriptor(FileArgument::kNone), "/", path);

  const Redirection to = layer.Redirect(path, file.use, /*follow=*/file.use == Use::kLook);
  if (to.error != 0) return to.error == EEXIST ? EADDRINUSE : to.error;
  if (to.path.empty()) return std::nullopt;
  const std::string substitute = family + ShortName(to.path);
  changed_.*kArguments[file.path + 1] = substitute.size();
  return Substitute(file.path, substitute);
}

std::string StoppedCall::PathOfDescriptor(int argument) const {
  const int fd = argument == FileArgument::kNone ? AT_FDCWD : static_cast<int>(Argument(argument));
  std::error_code ignored;
  return std::filesystem::read_symlink(
      absl::StrCat("/proc/", thread_, fd == AT_FDCWD ? "/cwd" : absl::StrCat("/fd/", fd)), ignored);
}

std::optional<std::string> StoppedCall::ReadText(uint64_t address, size_t limit) const {
  std::string text;
  // Aligned words, so that none reaches into a page that the text does not.
  for (uint64_t at = address - address % kWord;; at += kWord) {
    errno = 0;
    const long word = ptrace(PTRACE_PEEKDATA, thread_, at, nullptr);
    if (errno != 0) return std::nullopt;
    for (size_t i = at < address ? address - at : 0; i < kWord; ++i) {
      const char byte = static_cast<char>(word >> (CHAR_BIT * i));
      if (byte != 0) text += byte;
      if (byte == 0 || text.size() == limit) return text;
    }
  }
}

StoppedCall::Answer StoppedCall::Substitute(int argument, std::string bytes) {
  bytes.resize((bytes.size() / kWord + 1) * kWord);
  stack_bytes_ += bytes.size();
  const uint64_t address = original_.rsp - kRedZoneBytes - stack_bytes_;
  for (size_t at = 0; at < bytes.size(); at += kWord) {
    long word = 0;
    std::memcpy(&word, &bytes[at], kWord);
    if (ptrace(PTRACE_POKEDATA, thread_, address + at, word) != 0) return EFAULT;
  }
  changed_.*kArguments[argument] = address;
  return std::nullopt;
}

}  // namespace relight::overlay
