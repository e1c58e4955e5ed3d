#include "recovery/launch/started_code.h"

#include <fcntl.h>

#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "recovery/launch/code_files.h"

namespace relight {
namespace {

constexpr int64_t kMostRead = 64 << 20;

// Installed packages are large, and change only when they are installed again.
int64_t MostReadOf(std::string_view path) {
  return absl::StrContains(path, "-packages/") ? 0 : kMostRead;
}

absl::Status Changed(std::string_view name) {
  return MismatchError(
      absl::StrCat(name,
                   " has changed since this command began, so a restart would run "
                   "other code. Undo the change, or keep it on purpose; then the same "
                   "command continues the run."));
}

// Empty if there is no such link.
std::string Target(const std::string& link) {
  std::error_code ignored;
  return std::filesystem::read_symlink(link, ignored);
}

std::string InProc(const Descendant& process, std::string_view name) {
  return absl::StrCat("/proc/", process.proc_id, "/", name);
}

std::vector<std::string> WordsOf(const Descendant& process) {
  return absl::StrSplit(process.Read("cmdline"), '\0');
}

std::optional<Descendant> Find(const std::vector<Descendant>& processes, pid_t pid) {
  const auto found = absl::c_find_if(processes, [&](const auto& one) { return one.pid == pid; });
  return found == processes.end() ? std::nullopt : std::optional(*found);
}

// Listing all processes is slow, and needed only where /proc numbers them in another way.
std::optional<Descendant> ProcessNumbered(pid_t pid) {
  if (Target("/proc/self") != absl::StrCat(getpid())) return Find(Descendants(), pid);
  Descendant process;
  process.pid = process.proc_id = pid;
  return process;
}

}  // namespace

StartedCode::StartedCode(const std::vector<std::string>& command, const std::string& working_dir)
    : program_(FindProgram(command[0])) {
  if (IsBinary(program_)) {
    held_.reset(open(program_.c_str(), O_RDONLY | O_CLOEXEC));
    held_version_ = FileVersion::Of(HeldPath(), kMostRead);
    real_program_ = Target(HeldPath());
  }
  std::vector<std::string> words = command;
  words[0] = held_version_ ? "" : program_;
  for (const std::string& path : CodeNamedBy(words, working_dir)) NoteFile(path);
}

// By this process's number, so that a debugger which is to start it can open it too.
std::string StartedCode::HeldPath() const {
  return absl::StrCat(OwnProcFolder(), "/fd/", held_.get());
}

void StartedCode::NoteFile(const std::string& path) {
  if (files_.count(path) > 0 || path == real_program_ || BelongsToSystem(path)) return;
  if (const auto version = FileVersion::Of(path, MostReadOf(path))) files_.emplace(path, *version);
}

void StartedCode::NoteTree(pid_t main) {
  const std::optional<Descendant> root = Find(Descendants(), main);
  if (!root) return;
  for (const Descendant& process : TreeOf(root->parent)) {
    const std::string program = Target(InProc(process, "exe"));
    if (program.empty() || program == Target("/proc/self/exe")) continue;
    NoteFile(program);
    std::vector<std::string> words = WordsOf(process);
    words[0].clear();
    for (const std::string& path : CodeNamedBy(words, Target(InProc(process, "cwd")))) {
      // A compiler's or a tool's arguments name programs that do not run.
      if (!IsBinary(path)) NoteFile(path);
    }
  }
}

absl::Status StartedCode::CheckFiles() const {
  if (held_version_ && held_version_->IsReplacedAt(HeldPath())) return Changed(program_);
  for (const auto& [path, version] : files_) {
    if (version.IsReplacedAt(path)) return Changed(path);
  }
  return absl::OkStatus();
}

absl::Status StartedCode::NoteOrCompare(Versions& known, const std::string& name,
                                        const std::string& path, int64_t most_read) {
  if (const auto earlier = known.find(name); earlier != known.end()) {
    return earlier->second.IsReplacedAt(path) ? Changed(name) : absl::OkStatus();
  }
  if (const auto version = FileVersion::Of(path, most_read)) known.emplace(name, *version);
  return absl::OkStatus();
}

absl::Status StartedCode::CheckProcess(pid_t pid) {
  const std::optional<Descendant> process = ProcessNumbered(pid);
  if (!process) return absl::OkStatus();
  // By the name that it was called by, since a link may lead to another build now.
  const std::string program = InProc(*process, "exe");
  RETURN_IF_ERROR(NoteOrCompare(loaded_, WordsOf(*process)[0], program, kMostRead));
  const std::string real_program = Target(program);
  for (const std::string& path : CodeMappedBy(*process)) {
    if (path == real_program || BelongsToSystem(path)) continue;
    RETURN_IF_ERROR(
        NoteOrCompare(loaded_, path, InProc(*process, "root") + path, MostReadOf(path) / 16));
  }
  return absl::OkStatus();
}

std::optional<std::string> StartedCode::Substitute() const {
  if (!held_version_ ||
      (access(program_.c_str(), X_OK) == 0 && !held_version_->IsReplacedAt(program_))) {
    return std::nullopt;
  }
  return HeldPath();
}

}  // namespace relight
