// ECC errors, memory and processes. NVML's functions are declared here, since a minimal toolkit
// lacks its header. What a GPU does not support is left out.
#include <algorithm>
#include <array>

#include "cli/doctor/probes/probes.h"
#include "cli/doctor/probes/vendor_library.h"

namespace relight::doctor {
namespace {

using Handle = void*;

constexpr int kUncorrected = 1;
constexpr int kSinceReset = 0;
constexpr uint64_t kUnknownBytes = ~uint64_t{0};

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

struct ProcessInfo {
  unsigned pid;
  uint64_t bytes;
  unsigned mig_instance[2];
};

void ReadEcc(const VendorLibrary& nvml, Handle handle, Monitor::Card& card) {
  uint64_t errors = 0;
  const absl::Status counted = nvml.Call<int(Handle, int, int, uint64_t*)>(
      "nvmlDeviceGetTotalEccErrors", handle, kUncorrected, kSinceReset, &errors);
  if (counted.ok()) card.set_uncorrected_errors(errors);

  // Before Ampere a GPU retires bad pages; later ones remap bad rows.
  int retiring = 0;
  nvml.Call<int(Handle, int*)>("nvmlDeviceGetRetiredPagesPendingStatus", handle, &retiring)
      .IgnoreError();
  card.set_retirement_pending(retiring != 0);

  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  nvml.Call<int(Handle, unsigned*, unsigned*, unsigned*, unsigned*)>(
          "nvmlDeviceGetRemappedRows", handle, &corrected, &uncorrected, &pending, &failed)
      .IgnoreError();
  card.set_remap_pending(pending != 0);
  card.set_remap_failed(failed != 0);
}

void ReadUse(const VendorLibrary& nvml, Handle handle, Monitor::Card& card) {
  Memory memory{};
  if (nvml.Call<int(Handle, Memory*)>("nvmlDeviceGetMemoryInfo", handle, &memory).ok()) {
    card.set_total_bytes(memory.total);
    card.set_free_bytes(memory.free);
  }

  std::array<ProcessInfo, 512> processes{};
  unsigned count = processes.size();
  const absl::Status listed = nvml.Call<int(Handle, unsigned*, ProcessInfo*)>(
      "nvmlDeviceGetComputeRunningProcesses_v2", handle, &count, processes.data());
  for (size_t i = 0; listed.ok() && i < std::min<size_t>(count, processes.size()); ++i) {
    Monitor::Process& process = *card.add_processes();
    process.set_pid(processes[i].pid);
    process.set_bytes(processes[i].bytes == kUnknownBytes ? 0 : processes[i].bytes);
  }
}

absl::Status ReadCard(const VendorLibrary& nvml, Monitor::Card& card) {
  Handle handle = nullptr;
  char uuid[96] = {};
  RETURN_IF_ERROR(
      nvml.Call<int(unsigned, Handle*)>("nvmlDeviceGetHandleByIndex_v2", card.index(), &handle));
  RETURN_IF_ERROR(
      nvml.Call<int(Handle, char*, unsigned)>("nvmlDeviceGetUUID", handle, uuid, sizeof(uuid)));
  card.set_uuid(uuid);
  ReadEcc(nvml, handle, card);
  ReadUse(nvml, handle, card);
  return absl::OkStatus();
}

absl::Status ReadMonitor(Monitor& monitor) {
  ASSIGN_OR_RETURN(const auto nvml, VendorLibrary::Open("libnvidia-ml.so.1", "nvmlErrorString"));
  char release[80] = {};
  unsigned count = 0;
  RETURN_IF_ERROR(nvml.Call<int()>("nvmlInit_v2"));
  RETURN_IF_ERROR(
      nvml.Call<int(char*, unsigned)>("nvmlSystemGetDriverVersion", release, sizeof(release)));
  monitor.set_driver_release(release);
  RETURN_IF_ERROR(nvml.Call<int(unsigned*)>("nvmlDeviceGetCount_v2", &count));
  for (unsigned index = 0; index < count; ++index) {
    Monitor::Card& card = *monitor.add_cards();
    card.set_index(index);
    card.set_error(std::string(ReadCard(nvml, card).message()));
  }
  return absl::OkStatus();
}

}  // namespace

void ProbeNvml(const Request& /*request*/, Facts& facts) {
  Monitor& monitor = *facts.mutable_monitor();
  monitor.set_error(std::string(ReadMonitor(monitor).message()));
}

}  // namespace relight::doctor
