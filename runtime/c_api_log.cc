// The C ABI for tracked logs.
#include <cerrno>
#include <cstdio>
#include <memory>
#include <utility>

#include "base/status_macros.h"
#include "runtime/c_api.h"
#include "runtime/run/run.h"

struct relight_log {
  std::shared_ptr<relight::Log> log;
  FILE* file = nullptr;
};

namespace {

ssize_t WriteFromFile(void* cookie, const char* data, size_t length) {
  if (relight_log_write(static_cast<relight_log*>(cookie), data, length) == 0) {
    return static_cast<ssize_t>(length);
  }
  errno = EIO;
  return 0;
}

int ForgetFile(void* cookie) {
  static_cast<relight_log*>(cookie)->file = nullptr;
  return 0;
}

}  // namespace

int relight_log_open(relight_run* run, const char* path, relight_log** log) {
  return relight::CodeOf([&]() -> absl::Status {
    if (!path || !log) return relight::MisuseError("an argument is null");
    ASSIGN_OR_RETURN(relight::Run * open, relight::RunOf(run));
    ASSIGN_OR_RETURN(auto tracked, open->logs().Track(path));
    *log = new relight_log{std::move(tracked)};
    return absl::OkStatus();
  });
}

int relight_log_write(relight_log* log, const void* data, size_t length) {
  return relight::CodeOf([&] {
    if (!log || (!data && length > 0)) return relight::MisuseError("an argument is null");
    return log->log->Write({static_cast<const char*>(data), length});
  });
}

FILE* relight_log_file(relight_log* log) {
  if (log == nullptr) return nullptr;
  if (log->file == nullptr) {
    log->file = fopencookie(log, "w", {nullptr, WriteFromFile, nullptr, ForgetFile});
    // The log must know at each boundary what has been written.
    if (log->file != nullptr) std::setvbuf(log->file, nullptr, _IONBF, 0);
  }
  return log->file;
}

void relight_log_close(relight_log* log) {
  if (log == nullptr) return;
  if (log->file != nullptr) std::fclose(log->file);
  log->log->Flush();
  delete log;
}
