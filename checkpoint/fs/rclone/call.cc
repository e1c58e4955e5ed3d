#include "checkpoint/fs/rclone/call.h"

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/error.h"
#include "base/status_macros.h"

namespace relight {
namespace {

constexpr int kFolderNotFound = 3;  // rclone's exit codes.
constexpr int kFileNotFound = 4;
constexpr int kLookMs = 200;  // How often a wait looks whether it should end.
constexpr char kTooLate[] = "the store did not answer in time";

thread_local const std::atomic<bool>* cancel_flag = nullptr;

bool IsCancelled() { return cancel_flag != nullptr && *cancel_flag; }

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Gives an errno. `streams` become its input, output and errors.
int Spawn(std::vector<std::string> words, const Variables& variables, const int (&streams)[3],
          pid_t& pid) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back(absl::StrCat(name, "=", value));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
  // A signal that asks the trainer's group to stop must not end the last upload.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  const int error = posix_spawnp(&pid, "rclone", &actions, &attributes, Pointers(words).data(),
                                 Pointers(entries).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RcloneCall>> RcloneCall::Start(std::string_view action,
                                                              const std::string& address,
                                                              std::vector<std::string> words,
                                                              const UniqueFd& input,
                                                              const std::string& target) {
  std::unique_ptr<RcloneCall> call(new RcloneCall);
  call->what_ = absl::StrCat("cannot ", action, " ", address, ": ");
  if (IsCancelled()) return call->Error(kTooLate);
  call->variables_ = RcloneVariables(address);
  // The next pass tries again. rclone's own patience would keep a start waiting for minutes.
  call->variables_.insert({{"RCLONE_RETRIES", "1"},
                           {"RCLONE_LOW_LEVEL_RETRIES", "3"},
                           {"RCLONE_CONTIMEOUT", "10s"},
                           {"RCLONE_TIMEOUT", "2m"}});
  words.insert(words.begin(), {"rclone", "--ask-password=false", "--log-level=ERROR"});
  words.insert(words.end(), {"--", RcloneName(address)});
  if (!target.empty()) words.push_back(target);

  int ends[2];
  call->complaints_.reset(memfd_create("rclone-errors", MFD_CLOEXEC));
  if (!call->complaints_.valid() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return call->Error(std::strerror(errno));
  }
  call->socket_.reset(ends[0]);
  const timeval look = absl::ToTimeval(absl::Milliseconds(kLookMs));
  setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &look, sizeof look);
  const UniqueFd theirs(ends[1]);
  const int streams[] = {(input.valid() ? input : theirs).get(), theirs.get(),
                         call->complaints_.get()};
  pid_t pid = 0;
  if (const int error = Spawn(std::move(words), call->variables_, streams, pid); error != 0) {
    if (error != ENOENT) return call->Error(absl::StrCat("rclone: ", std::strerror(error)));
    return EnvironmentError(absl::StrCat(
        "Relight needs the program rclone to reach ", TopOf(address),
        ", and it is not on the PATH. Install it with `conda install -c conda-forge rclone`, or "
        "from https://rclone.org/install. For a local folder, put ./ before the name."));
  }
  call->pid_ = pid;
  return call;
}

void RcloneCall::CancelWhile(const std::atomic<bool>& cancelled) { cancel_flag = &cancelled; }

RcloneCall::~RcloneCall() {
  if (pid_ == 0) return;
  // If the program has reaped it for us, the number may be another process's by now.
  if (waitpid(pid_, nullptr, WNOHANG) != 0) return;
  kill(-pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

absl::Status RcloneCall::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    if (IsCancelled()) return Error(kTooLate);
    const ssize_t sent =
        TEMP_FAILURE_RETRY(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0 && errno == EAGAIN) continue;
    if (sent < 0) return Error(LastComplaint());
    bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::StatusOr<size_t> RcloneCall::Read(absl::Span<char> into, absl::Time deadline) {
  size_t filled = 0;
  while (filled < into.size()) {
    if (absl::Now() > deadline || IsCancelled()) return Error(kTooLate);
    pollfd readable{socket_.get(), POLLIN, 0};
    if (poll(&readable, 1, kLookMs) <= 0) continue;
    const ssize_t got =
        TEMP_FAILURE_RETRY(read(socket_.get(), into.data() + filled, into.size() - filled));
    if (got <= 0) break;  // Its exit code tells why.
    filled += got;
  }
  return filled;
}

absl::StatusOr<std::string> RcloneCall::Finish(absl::Duration limit) {
  shutdown(socket_.get(), SHUT_WR);
  const absl::Time deadline = absl::Now() + limit;
  std::string output;
  std::string piece(1 << 16, '\0');
  for (size_t got = piece.size(); got == piece.size(); output.append(piece, 0, got)) {
    ASSIGN_OR_RETURN(got, Read(absl::MakeSpan(piece), deadline));
  }
  int how = 0;
  const pid_t pid = std::exchange(pid_, 0);
  if (TEMP_FAILURE_RETRY(waitpid(pid, &how, 0)) < 0) {
    return Error("rclone's exit code is lost, since this program ignores or handles SIGCHLD");
  }
  if (how == 0) return output;
  const int code = WIFEXITED(how) ? WEXITSTATUS(how) : 0;
  if (code != kFolderNotFound && code != kFileNotFound) return Error(LastComplaint());
  return absl::NotFoundError(what_ + "it does not exist");
}

absl::Status RcloneCall::Error(std::string_view why) const {
  return absl::UnavailableError(absl::StrCat(what_, why));
}

std::string RcloneCall::LastComplaint() const {
  constexpr off_t kMostBytes = 1 << 16;
  std::string text(kMostBytes, '\0');
  const off_t from = std::max<off_t>(0, lseek(complaints_.get(), 0, SEEK_CUR) - kMostBytes);
  text.resize(std::max<ssize_t>(0, pread(complaints_.get(), text.data(), text.size(), from)));
  std::string_view line = absl::StripAsciiWhitespace(text);
  line.remove_prefix(line.rfind('\n') + 1);
  if (line.empty()) return "rclone ended without a word";
  // Past "2026/03/01 12:30:00 ERROR : ".
  const size_t level = line.find(": ");
  if (absl::ascii_isdigit(line[0]) && level != line.npos) line.remove_prefix(level + 2);
  const bool is_refused =
      absl::StrContains(line, "Forbidden") || absl::StrContains(line, "StatusCode: 403");
  return absl::StrCat("rclone: ", WithoutCredentials(line, variables_),
                      is_refused ? " (check the credentials, and what they may do there)" : "");
}

absl::StatusOr<std::string> CallRclone(std::string_view action, const std::string& address,
                                       std::vector<std::string> words, absl::Duration limit) {
  ASSIGN_OR_RETURN(const auto call, RcloneCall::Start(action, address, std::move(words)));
  return call->Finish(limit);
}

}  // namespace relight
