#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include <atomic>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/error.h"

namespace relight {
namespace {

constexpr char kLibrary[] = "libcuda.so.1";
constexpr int kApiVersion = 12000;

Driver driver;

absl::Status Unusable(std::string_view why) {
  return EnvironmentError(
      absl::StrCat("Relight needs an NVIDIA driver for CUDA 12 or "
                   "later (version 525 and up): ",
                   why));
}

absl::Status Load() {
  void* library = dlopen(kLibrary, RTLD_NOW);
  if (library == nullptr) return Unusable(dlerror());
  const auto find =
      reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(library, "cuGetProcAddress_v2"));
  if (find == nullptr) return Unusable("this one is older");
#define RELIGHT_FIND(name)                                         \
  find(#name, reinterpret_cast<void**>(&driver.name), kApiVersion, \
       CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);                \
  if (driver.name == nullptr) return Unusable("this one has no " #name);
  RELIGHT_DRIVER_FUNCTIONS(RELIGHT_FIND)
#undef RELIGHT_FIND
  return absl::OkStatus();
}

}  // namespace

absl::Status OpenDriver() {
  static const auto& status = *new absl::Status(Load());  // Exit handlers still ask.
  return status;
}

bool DriverIsLoaded() {
  static std::atomic<bool> loaded = false;
  if (!loaded) loaded = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD) != nullptr;
  return loaded;
}

const Driver& cu() { return driver; }

}  // namespace relight
