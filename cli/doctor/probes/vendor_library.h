// NVIDIA's libraries, opened at run time so that the command starts on any machine.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "cli/doctor/facts.pb.h"

#define RELIGHT_SPELL_(function) #function
// Calls a function that a header declares, by the versioned name that the header gives it.
#define VENDOR_CALL(library, function, ...) \
  (library).Call<decltype(function)>(RELIGHT_SPELL_(function), __VA_ARGS__)

namespace relight::doctor {

// Never closed: a probe ends soon.
class VendorLibrary {
 public:
  // `error_namer` is the library's function that turns a status code into text.
  static absl::StatusOr<VendorLibrary> Open(const std::string& path, std::string_view error_namer);

  template <typename Function>
  Function* Find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

  // ResourceExhausted if the GPU's memory is full.
  template <typename Function, typename... Arguments>
  absl::Status Call(const char* name, Arguments... arguments) const {
    Function* function = Find<Function>(name);
    if (function == nullptr) return absl::UnimplementedError(std::string("it lacks ") + name);
    return ToStatus(name, function(arguments...));
  }

 private:
  absl::Status ToStatus(const char* function, int code) const;

  void* handle_ = nullptr;
  std::string error_namer_;
};

absl::StatusOr<VendorLibrary> OpenDriver();

// Makes that GPU's primary context current. ResourceExhausted if other processes keep us out.
absl::Status UseGpu(const VendorLibrary& driver, int index);

// The memory lasts as long as the context.
template <typename T>
absl::StatusOr<T*> Upload(const VendorLibrary& driver, const std::vector<T>& values) {
  CUdeviceptr address = 0;
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuMemAlloc, &address, values.size() * sizeof(T)));
  RETURN_IF_ERROR(
      VENDOR_CALL(driver, cuMemcpyHtoD, address, values.data(), values.size() * sizeof(T)));
  return reinterpret_cast<T*>(address);
}

template <typename T>
absl::Status ExpectOnGpu(const VendorLibrary& driver, const T* address,
                         const std::vector<T>& expected) {
  std::vector<T> found(expected.size());
  RETURN_IF_ERROR(VENDOR_CALL(driver, cuMemcpyDtoH, found.data(),
                              reinterpret_cast<CUdeviceptr>(address), found.size() * sizeof(T)));
  return found == expected ? absl::OkStatus() : absl::DataLossError("the result is wrong");
}

// Prints that `trial`, one of `facts`, has begun; then does `work` and records how it went.
void RunTrial(Facts& facts, Trial& trial, const std::function<absl::Status()>& work);

}  // namespace relight::doctor
