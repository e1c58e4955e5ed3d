// A CUDA context, with what Relight keeps in it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/copier.h"

namespace relight {

// Lives until the process ends, since the trainer may destroy the context first. Made and used by
// the training thread, except where a method says otherwise.
class Gpu {
 public:
  static absl::StatusOr<Gpu*> Of(CUcontext context);
  // The primary context of a device.
  static absl::StatusOr<Gpu*> Numbered(int ordinal);
  static absl::StatusOr<Gpu*> WithUuid(std::string_view uuid);

  // These four serve any thread.
  InContext Use() const { return InContext(context_); }
  bool exists() const { return ContextId(context_) == id_; }  // False after cudaDeviceReset.
  CUdevice device() const { return device_; }
  int Attribute(int attribute) const;  // 0 if the driver does not know it.

  CUcontext context() const { return context_; }
  const std::string& uuid() const { return uuid_; }
  std::map<std::string, std::string> Description() const;

  struct Memory {
    size_t free = 0;
    size_t total = 0;
  };
  absl::StatusOr<Memory> memory() const;

  // Neither waits for the trainer's streams.
  CUstream side_stream() const { return side_stream_; }
  CUstream background_stream() const { return background_stream_; }

  const Kernels& kernels() const { return kernels_; }
  // For restores and digests, on the side stream.
  Copier& copier() { return *copier_; }

 private:
  explicit Gpu(CUcontext context) : context_(context), id_(ContextId(context)) {}
  absl::Status Start();

  CUcontext context_;
  uint64_t id_;
  CUdevice device_ = 0;
  std::string uuid_;
  CUstream side_stream_ = nullptr;
  CUstream background_stream_ = nullptr;
  Kernels kernels_;
  std::unique_ptr<Copier> copier_;
};

}  // namespace relight
