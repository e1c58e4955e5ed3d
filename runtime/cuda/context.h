#pragma once

#include "runtime/cuda/driver.h"

namespace relight {

// While one lives, `context` is current, and this thread's calls do not disturb a graph capture.
class InContext {
 public:
  explicit InContext(CUcontext context) : pushed_(cu().cuCtxPushCurrent(context) == CUDA_SUCCESS) {
    cu().cuThreadExchangeStreamCaptureMode(&mode_);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    cu().cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    if (pushed_) cu().cuCtxPopCurrent(&popped);
  }

 private:
  bool pushed_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Null if there is none, or no driver.
inline CUcontext CurrentContext() {
  CUcontext context = nullptr;
  if (DriverIsLoaded() && OpenDriver().ok()) cu().cuCtxGetCurrent(&context);
  return context;
}

// Tells a context from the one that cudaDeviceReset puts in its place. 0 for one that is gone.
inline uint64_t ContextId(CUcontext context) {
  unsigned long long id = 0;
  return cu().cuCtxGetId(context, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

}  // namespace relight
