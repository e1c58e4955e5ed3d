#include "runtime/logs/log_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "base/write_all.h"
#include "checkpoint/fs/files.h"

namespace relight {
namespace {

constexpr int kToAppend = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC;
constexpr mode_t kMode = 0666;

absl::Status Checked(bool succeeded, std::string_view doing) {
  return succeeded ? absl::OkStatus() : absl::ErrnoToStatus(errno, doing);
}

absl::StatusOr<struct stat> StatOf(const UniqueFd& file) {
  struct stat info{};
  RETURN_IF_ERROR(Checked(fstat(file.get(), &info) == 0, "fstat"));
  return info;
}

// Up to `end`, or to the file's own.
absl::Status ReadPieces(const UniqueFd& file, uint64_t at, uint64_t end,
                        absl::FunctionRef<absl::Status(std::string_view)> take) {
  constexpr uint64_t kPieceBytes = 256 << 10;
  std::string piece(std::min(kPieceBytes, end - at), '\0');
  while (at < end) {
    const ssize_t got = pread(file.get(), piece.data(), std::min(kPieceBytes, end - at), at);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return Checked(got == 0, "read");
    RETURN_IF_ERROR(take({piece.data(), static_cast<size_t>(got)}));
    at += got;
  }
  return absl::OkStatus();
}

absl::StatusOr<LogEnd> Measure(const UniqueFd& file, uint64_t most_bytes) {
  LogEnd end;
  RETURN_IF_ERROR(ReadPieces(file, 0, most_bytes, [&](std::string_view piece) {
    end.Add(piece);
    return absl::OkStatus();
  }));
  return end;
}

// Keeps the first `kept` bytes of `to`, and takes the rest up to `end` from `from`.
absl::Status Refill(const UniqueFd& to, uint64_t kept, const UniqueFd& from, uint64_t end) {
  ASSIGN_OR_RETURN(const struct stat info, StatOf(to));
  if (static_cast<uint64_t>(info.st_size) != kept) {
    RETURN_IF_ERROR(Checked(ftruncate(to.get(), kept) == 0, "truncate"));
  }
  return ReadPieces(from, kept, end,
                    [&](std::string_view piece) { return WriteAll(to.get(), piece); });
}

}  // namespace

void LogEnd::Add(std::string_view more) {
  bytes += more.size();
  crc = static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{crc}, more));
}

absl::StatusOr<LogEnd> MeasureLog(const std::string& path, uint64_t most_bytes) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() && errno == ENOENT) return LogEnd();
  RETURN_IF_ERROR(Checked(file.valid(), path));
  return Measure(file, most_bytes);
}

absl::Status LogFiles::Open() {
  file_.reset();  // Later, closing it would give up the new lock.
  RETURN_IF_ERROR(EnsureDirs(RealFileSystem(), ParentOf(path_)));
  file_.reset(open(path_.c_str(), kToAppend, kMode));
  RETURN_IF_ERROR(Checked(file_.valid(), "open"));
  // No forked child inherits this kind of lock. Some file systems have none.
  struct flock whole{};
  whole.l_type = F_WRLCK;
  if (fcntl(file_.get(), F_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES)) {
    return absl::OkStatus();
  }
  return MakeError(ErrorKind::kInUse,
                   absl::StrCat("another process tracks the log ", path_,
                                ". Give each run and each rank a file of its own."));
}

void LogFiles::Close() {
  file_.reset();
  copy_.reset();
}

absl::Status LogFiles::Reset(const std::string& copy_path, Source source, uint64_t bytes) {
  FileSystem& fs = RealFileSystem();
  ASSIGN_OR_RETURN(const struct stat info, StatOf(file_));
  RETURN_IF_ERROR(EnsureDirs(fs, ParentOf(copy_path)));
  copy_.reset(open(copy_path.c_str(), kToAppend, info.st_mode & kMode));
  RETURN_IF_ERROR(Checked(copy_.valid(), copy_path));
  RETURN_IF_ERROR(fs.SyncDir(ParentOf(copy_path)));

  ASSIGN_OR_RETURN(const LogEnd found, Measure(file_, UINT64_MAX));
  ASSIGN_OR_RETURN(const LogEnd copied, Measure(copy_, found.bytes));
  ASSIGN_OR_RETURN(const struct stat copy_info, StatOf(copy_));
  if (source == Source::kCopy && static_cast<uint64_t>(copy_info.st_size) < bytes) {
    if (found.bytes < bytes) return absl::DataLossError("it and its copy have lost lines");
    source = Source::kTrainersFile;
  }
  const bool is_ours = source == Source::kCopy ? found == copied : found.bytes == bytes;
  if (!is_ours) RETURN_IF_ERROR(SetAside(found.bytes));
  if (source == Source::kTrainersFile) {
    RETURN_IF_ERROR(Refill(file_, bytes, file_, bytes));
    return Refill(copy_, 0, file_, bytes);
  }
  RETURN_IF_ERROR(Refill(file_, is_ours ? std::min(found.bytes, bytes) : 0, copy_, bytes));
  return Refill(copy_, bytes, copy_, bytes);
}

// By copying, so that links to the log, its lock and a `tail -f` go on working.
absl::Status LogFiles::SetAside(uint64_t bytes) {
  ASSIGN_OR_RETURN(const struct stat info, StatOf(file_));
  for (int number = 1;; ++number) {
    const std::string name = absl::StrCat(path_, ".", number);
    const UniqueFd aside(open(name.c_str(), kToAppend | O_EXCL, info.st_mode & kMode));
    if (!aside.valid() && errno == EEXIST) continue;
    RETURN_IF_ERROR(Checked(aside.valid(), name));
    absl::Status copied = Refill(aside, 0, file_, bytes);
    if (copied.ok()) copied = Checked(fsync(aside.get()) == 0, name);
    if (!copied.ok()) unlink(name.c_str());
    RETURN_IF_ERROR(copied);
    RETURN_IF_ERROR(RealFileSystem().SyncDir(ParentOf(name)));
    Say(path_, " has text that this run cannot account for. All of it is kept in ", name, ".");
    return absl::OkStatus();
  }
}

absl::Status LogFiles::Append(std::string_view bytes) {
  RETURN_IF_ERROR(WriteAll(copy_.get(), bytes));
  return WriteAll(file_.get(), bytes);
}

bool LogFiles::IsUntouched(uint64_t bytes) const {
  struct stat named{};
  const absl::StatusOr<struct stat> own = StatOf(file_);
  return own.ok() && stat(path_.c_str(), &named) == 0 && named.st_ino == own->st_ino &&
         static_cast<uint64_t>(named.st_size) == bytes;
}

}  // namespace relight
