// The GPUs as the CUDA driver shows them, and a kernel on each.
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/doctor/probes/probes.h"
#include "cli/doctor/probes/vendor_library.h"
#include "runtime/cuda/requirements.h"

namespace relight {
extern const unsigned char kDoctorKernel[];
}

namespace relight::doctor {
namespace {

constexpr unsigned kBlocks = 4096;
constexpr unsigned kThreads = 256;

bool CardOnBus() {
  std::error_code error;
  for (std::filesystem::directory_iterator device("/sys/bus/pci/devices", error), end;
       device != end; device.increment(error)) {
    std::string vendor;
    std::string kind;
    std::ifstream(device->path() / "vendor") >> vendor;
    std::ifstream(device->path() / "class") >> kind;
    if (vendor == "0x10de" && absl::StartsWith(kind, "0x03")) return true;
  }
  return false;
}

// As NVML spells it.
std::string FormatUuid(const CUuuid& uuid) {
  std::string text = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  for (const size_t at : {20, 16, 12, 8}) text.insert(at, "-");
  return "GPU-" + text;
}

absl::StatusOr<Gpu> Describe(const VendorLibrary& driver, int index) {
  CUdevice device = 0;
  char name[256] = {};
  CUuuid uuid{};
  int major = 0;
  int minor = 0;
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGet, &device, index));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGetName, name, sizeof(name) - 1, device));
  // The first version of this call gives the whole card's, also under MIG.
  RETURN_IF_ERROR(driver.Call<CUresult(CUuuid*, CUdevice)>("cuDeviceGetUuid", &uuid, device));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGetAttribute, &major,
                              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGetAttribute, &minor,
                              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  Gpu gpu;
  gpu.set_index(index);
  gpu.set_name(name);
  gpu.set_uuid(FormatUuid(uuid));
  gpu.set_capability(major * 10 + minor);
  return gpu;
}

absl::Status ListGpus(const VendorLibrary& driver, Facts& facts) {
  int count = 0;
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuInit, 0));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuDeviceGetCount, &count));
  for (int index = 0; index < count; ++index) {
    ASSIGN_OR_RETURN(*facts.add_gpus(), Describe(driver, index));
  }
  return absl::OkStatus();
}

absl::Status TryKernel(const VendorLibrary& driver, int index) {
  std::vector<unsigned> words(size_t{kBlocks} * kThreads);
  for (unsigned i = 0; i < words.size(); ++i) words[i] = i * 2654435761U;
  RETURN_IF_ERROR(UseGpu(driver, index));
  ASSIGN_OR_RETURN(unsigned* on_gpu, Upload(driver, words));

  CUmodule module = nullptr;
  const absl::Status loaded = VENDOR_CALL(driver, cuModuleLoadData, &module, kDoctorKernel);
  // A GPU or driver older than our kernel is not broken. The next trial reports it.
  for (const char* too_old : {"(200)", "(209)", "(221)", "(222)"}) {
    if (absl::StrContains(loaded.message(), too_old)) return ExpectOnGpu(driver, on_gpu, words);
  }
  RETURN_IF_ERROR(loaded);

  CUfunction kernel = nullptr;
  void* arguments[] = {static_cast<void*>(&on_gpu)};
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuModuleGetFunction, &kernel, module, "Scramble"));
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuLaunchKernel, kernel, kBlocks, 1, 1, kThreads, 1, 1, 0,
                              nullptr, arguments, nullptr));
  for (unsigned i = 0; i < words.size(); ++i) words[i] = ~words[i] + i;
  return ExpectOnGpu(driver, on_gpu, words);
}

}  // namespace

void ProbeGpus(const Request& /*request*/, Facts& facts) {
  Driver& about = *facts.mutable_driver();
  about.set_card_on_bus(CardOnBus());
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) about.set_mask(mask);
  const auto driver = OpenDriver();
  if (!driver.ok()) return;
  about.set_installed(true);
  if (int version = 0; VENDOR_CALL(*driver, cuDriverGetVersion, &version).ok()) {
    about.set_cuda_version(version);
  }
  PrintFacts(facts);

  about.set_error(std::string(ListGpus(*driver, facts).message()));
  if (!about.error().empty()) facts.clear_gpus();
  for (const Gpu& gpu : facts.gpus()) {
    const auto passes = [&](Trial::Kind kind, const std::function<absl::Status()>& work) {
      Trial& trial = *facts.add_trials();
      trial.set_kind(kind);
      trial.set_subject(
          absl::StrCat("GPU ", gpu.index(), " (", gpu.name(), ", sm_", gpu.capability(), ")"));
      RunTrial(facts, trial, work);
      return trial.result() == Trial::PASSED;
    };
    if (passes(Trial::KERNEL, [&] { return TryKernel(*driver, gpu.index()); })) {
      passes(Trial::RUN, TryRequirements);
    }
    VENDOR_CALL(*driver, cuDevicePrimaryCtxRelease, gpu.index()).IgnoreError();
  }
}

bool FirstGpuWorks() {
  const auto driver = OpenDriver();
  return driver.ok() && TryKernel(*driver, 0).ok();
}

}  // namespace relight::doctor
