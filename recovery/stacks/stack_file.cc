#include "recovery/stacks/stack_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/progress/stack_file.h"

namespace relight {
namespace {

constexpr int kMostProcessesRead = 10'000;

std::string ReadPart(int file, int64_t offset) {
  std::string text;
  std::array<char, 4096> piece{};
  while (text.size() < kStackPartBytes) {
    const ssize_t size = pread(file, piece.data(), piece.size(), offset);
    const size_t length = size > 0 ? strnlen(piece.data(), size) : 0;
    text.append(piece.data(), length);
    if (length < piece.size()) break;
    offset += size;
  }
  return text;
}

}  // namespace

void StackFile::OpenFor(Launch& launch) {
  file_.reset(memfd_create(kStackFileName, MFD_CLOEXEC));
  launch.environment[kStackFileVariable] = absl::StrCat(OwnProcFolder(), "/fd/", file_.get());
}

ProcessStacks StackFile::Read(pid_t pid) const {
  ProcessStacks process;
  process.pid = pid;
  ReadPythonStacks(ReadPart(file_.get(), PythonStacksOffset(pid)), process);
  ReadNativeStacks(ReadPart(file_.get(), NativeStacksOffset(pid)), process);
  return process;
}

std::vector<ProcessStacks> StackFile::Crashes() const {
  std::vector<ProcessStacks> crashes;
  pid_t pid = 0;
  for (int count = 0; count < kMostProcessesRead; ++count) {
    const off_t next = lseek(file_.get(), PythonStacksOffset(int64_t{pid} + 1), SEEK_DATA);
    if (next < 0) break;
    pid = static_cast<pid_t>(next / PythonStacksOffset(1));
    if (ProcessStacks process = Read(pid); process.crashed()) crashes.push_back(std::move(process));
  }
  return crashes;
}

bool StackFile::IsHeldBy(const Descendant& process) {
  namespace fs = std::filesystem;
  std::error_code error, ignored;
  for (fs::directory_iterator it(absl::StrCat("/proc/", process.proc_id, "/fd"), error), end;
       !error && it != end; it.increment(error)) {
    const std::string target = fs::read_symlink(it->path(), ignored);
    if (absl::StartsWith(target, absl::StrCat("/memfd:", kStackFileName))) return true;
  }
  return false;
}

bool StackFile::ShowsPrompt() const {
  flock whole{};
  whole.l_type = F_WRLCK;
  return fcntl(file_.get(), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

}  // namespace relight
