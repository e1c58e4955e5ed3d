#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/unique_fd.h"
#include "runtime/device/device.h"
#include "runtime/link/leave.h"

namespace relight {
namespace {

void TouchBeyondAFile() {
  const UniqueFd empty(memfd_create("relight-drill", MFD_CLOEXEC));
  void* page = mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, empty.get(), 0);
  *static_cast<volatile char*>(page) = 1;
}

void AllocateTooMuch() {
  constexpr size_t kBytes = size_t{1} << 60;
  if (mmap(nullptr, kBytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) return;
  ReportFault(MakeFault(pb::HOST_OOM, absl::StrCat("out of memory: ", std::strerror(errno))));
}

// All work is done by the time a call returns, so there is nothing to wait for.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(SharedProgress& progress) : progress_(progress) {}

  Gpu* gpu() override { return nullptr; }
  void AddStream(void* /*stream*/) override {}
  bool Capturing() override { return false; }
  absl::Status Synchronize() override { return absl::OkStatus(); }

  absl::Status MarkStepsDone(int64_t steps) override {
    progress_.steps_done = steps;
    return absl::OkStatus();
  }

  absl::Status QueueSnapshot(const SnapshotOrder& order) override {
    __atomic_store_n(&order.commit->mark, order.ticket, __ATOMIC_RELEASE);
    return absl::OkStatus();
  }

  absl::Status Inject(std::string_view kind) override {
    if (kind == "illegal_address") WriteToUnmappedMemory();
    if (kind == "illegal_instruction") __builtin_trap();
    // x86 forgives misalignment. This raises the SIGBUS that other processors would.
    if (kind == "misaligned_address") TouchBeyondAFile();
    if (kind == "device_assert") std::abort();
    if (kind == "oom") AllocateTooMuch();
    return absl::OkStatus();
  }

 private:
  SharedProgress& progress_;
};

}  // namespace

void WriteToUnmappedMemory() {
  volatile char* volatile address = reinterpret_cast<char*>(16);
  *address = 1;
}

std::unique_ptr<Device> MakeCpuDevice(SharedProgress& progress) {
  return std::make_unique<CpuDevice>(progress);
}

}  // namespace relight
