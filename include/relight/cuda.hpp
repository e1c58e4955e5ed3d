// Checked CUDA streams. Header-only; it compiles against the trainer's own toolkit, under nvcc or a
// plain C++17 compiler. The parts for cuBLAS, cuDNN and NCCL appear if their headers are installed,
// and a trainer links only the libraries that it calls.
//
//   relight::Stream stream;
//   relight::Scope scope(stream, "forward");
//   stream.Launch(Scale, {blocks, 256}, values, count, 0.5f);
//   RELIGHT_CHECK(cublasSgemm(stream.cublas(), ...));
#ifndef RELIGHT_CUDA_HPP_
#define RELIGHT_CUDA_HPP_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "relight/relight.h"
#include "relight/relight.hpp"

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#define RELIGHT_HAS_CUBLAS 1
#endif
#if __has_include(<cudnn.h>)
#include <cudnn.h>
#define RELIGHT_HAS_CUDNN 1
#endif
#if __has_include(<nccl.h>)
#include <nccl.h>
#define RELIGHT_HAS_NCCL 1
#endif

// Checks a status of CUDA's runtime or driver, cuBLAS, cuDNN, NCCL, cuRAND, cuFFT, cuSPARSE or
// cuSOLVER. It never synchronizes, and is safe during graph capture. If the call failed and the
// context is dead, the process reports the fault and ends, and its successor resumes. If the
// context is healthy, it throws CudaError.
#define RELIGHT_CHECK(...) ::relight::internal::Check((__VA_ARGS__), #__VA_ARGS__)

namespace relight {

// A call failed and left the context healthy, as after a failed allocation or a bad launch size.
class CudaError : public Error {
 public:
  CudaError(relight_api api, int status, const std::string& message)
      : Error(1, message), api_(api), status_(status) {}
  relight_api api() const { return api_; }
  int status() const { return status_; }  // A value of that API's own status type.

 private:
  relight_api api_;
  int status_;
};

namespace internal {

// As a default argument, it is the caller's file and line.
struct Site {
  explicit Site(const char* in_file = __builtin_FILE(), int at_line = __builtin_LINE())
      : file(in_file), line(at_line) {}
  const char* file;
  int line;
};

// Returns only if the context is healthy.
inline CudaError Judge(relight_api api, int status, const char* name, const char* call, Site site) {
  relight_call_failed(api, status, name, call, site.file, site.line);
  ExitPlainlyOnUncaughtError();
  return {api, status, relight_last_error()};
}

inline void Failed(cudaError_t status, const char* call, Site site) {
  // Supervisors, ours among them, tell an out-of-memory by CUDA's own words.
  const std::string name =
      std::string(cudaGetErrorName(status)) + " (" + cudaGetErrorString(status) + ")";
  cudaGetLastError();  // Or the check of some later launch would report it again.
  throw Judge(RELIGHT_API_CUDA_RUNTIME, status, name.c_str(), call, site);
}

inline void Failed(CUresult status, const char* call, Site site) {
  // The library names it, which spares the trainer from linking the driver.
  throw Judge(RELIGHT_API_CUDA_DRIVER, status, nullptr, call, site);
}

#ifdef RELIGHT_HAS_CUBLAS
inline void Failed(cublasStatus_t status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CUBLAS, status, cublasGetStatusName(status), call, site);
}
#endif

#ifdef RELIGHT_HAS_CUDNN
inline void Failed(cudnnStatus_t status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CUDNN, status, cudnnGetErrorString(status), call, site);
}
#endif

#ifdef RELIGHT_HAS_NCCL
inline void Failed(ncclResult_t status, const char* call, Site site) {
#if NCCL_VERSION_CODE >= 21400
  if (status == ncclInProgress) return;  // A non-blocking communicator's "not yet".
#endif
  throw Judge(RELIGHT_API_NCCL, status, ncclGetErrorString(status), call, site);
}
#endif

// These four are known by an enumerator, so that only a trainer that uses them has their headers.
template <typename Status, decltype(Status::CURAND_STATUS_SUCCESS)* = nullptr>
void Failed(Status status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CURAND, status, nullptr, call, site);
}
template <typename Status, decltype(Status::CUFFT_SUCCESS)* = nullptr>
void Failed(Status status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CUFFT, status, nullptr, call, site);
}
template <typename Status, decltype(Status::CUSPARSE_STATUS_SUCCESS)* = nullptr>
void Failed(Status status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CUSPARSE, status, nullptr, call, site);
}
template <typename Status, decltype(Status::CUSOLVER_STATUS_SUCCESS)* = nullptr>
void Failed(Status status, const char* call, Site site) {
  throw Judge(RELIGHT_API_CUSOLVER, status, nullptr, call, site);
}

template <typename T>
using Checkable = std::is_void<decltype(Failed(std::declval<T>(), "", Site()))>;

template <typename Status>
inline void Check(Status status, const char* call, Site site = Site()) {
  if constexpr (Is<Checkable, Status>::value) {
    if (__builtin_expect(status != Status{}, 0)) Failed(status, call, site);  // All succeed as 0.
  } else {
    static_assert(kNever<Status>, "RELIGHT_CHECK takes a status of CUDA or one of its libraries");
  }
}

// While one lives, this thread may allocate although a graph is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <typename T>
struct NotDeduced {
  using Type = T;
};

}  // namespace internal

// What goes between <<< and >>>: {grid, block} or {grid, block, shared_bytes}.
struct LaunchSize {
  // A template, so that braces take any integer type without a narrowing error.
  template <typename Grid = dim3, typename Block = dim3, typename Bytes = size_t>
  LaunchSize(Grid blocks, Block threads, Bytes shared = 0, internal::Site at = internal::Site())
      : grid(blocks), block(threads), shared_bytes(shared), site(at) {}
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  internal::Site site;
};

// A CUDA stream whose operations are checked as by RELIGHT_CHECK. Move-only; not thread-safe.
class Stream {
 public:
  // Creates a stream on the current device, and owns it.
  explicit Stream(unsigned flags = cudaStreamDefault, internal::Site site = internal::Site()) {
    internal::Check(cudaStreamCreateWithFlags(&stream_, flags), "cudaStreamCreateWithFlags", site);
    owned_ = true;
  }
  // Uses a stream that must outlive the result. Null is the default stream.
  static Stream Borrow(cudaStream_t stream) { return Stream(Borrowed{stream}); }

  Stream(Stream&& other) noexcept { Swap(other); }
  Stream& operator=(Stream&& other) noexcept {
    Stream(std::move(other)).Swap(*this);
    return *this;
  }
  ~Stream() {
    cudnn_.reset();
    cublas_.reset();
    if (owned_) cudaStreamDestroy(stream_);
  }

  cudaStream_t get() const { return stream_; }
  operator cudaStream_t() const { return stream_; }  // NOLINT(google-explicit-constructor)

  // Queues a __global__ function. The arguments convert to its parameters, as in a call.
  template <typename... Parameters>
  void Launch(void (*kernel)(Parameters...), const LaunchSize& size,
              typename internal::NotDeduced<Parameters>::Type... arguments) const {
    void* pointers[] = {std::addressof(arguments)..., nullptr};
    internal::Check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), size.grid, size.block,
                                     pointers, size.shared_bytes, stream_),
                    "cudaLaunchKernel", size.site);
  }

  void Synchronize(internal::Site site = internal::Site()) const {
    internal::Check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize", site);
  }

#ifdef RELIGHT_HAS_CUBLAS
  // A handle bound to this stream, made on first use. It lives as long as this object.
  cublasHandle_t cublas(internal::Site site = internal::Site()) {
    return Bound(cublas_, cublasCreate, cublasSetStream, cublasDestroy, "cublasCreate", site);
  }
#endif
#ifdef RELIGHT_HAS_CUDNN
  // Likewise.
  cudnnHandle_t cudnn(internal::Site site = internal::Site()) {
    return Bound(cudnn_, cudnnCreate, cudnnSetStream, cudnnDestroy, "cudnnCreate", site);
  }
#endif

 private:
  struct Borrowed {
    cudaStream_t stream;
  };
  explicit Stream(Borrowed borrowed) : stream_(borrowed.stream) {}

  void Swap(Stream& other) noexcept {
    std::swap(stream_, other.stream_);
    std::swap(owned_, other.owned_);
    cublas_.swap(other.cublas_);
    cudnn_.swap(other.cudnn_);
  }

  template <typename Handle, typename Status>
  Handle Bound(std::shared_ptr<void>& kept, Status (*create)(Handle*),
               Status (*bind)(Handle, cudaStream_t), Status (*destroy)(Handle), const char* call,
               internal::Site site) {
    if (kept == nullptr) {
      const internal::RelaxedCapture relaxed;
      Handle handle = nullptr;
      internal::Check(create(&handle), call, site);
      std::shared_ptr<void> made(handle, destroy);
      internal::Check(bind(handle, stream_), "binding a handle to its stream", site);
      kept = std::move(made);
    }
    return static_cast<Handle>(kept.get());
  }

  cudaStream_t stream_ = nullptr;
  bool owned_ = false;
  // Type-erased, so that the destructor refers to no library that the trainer leaves unused.
  std::shared_ptr<void> cublas_;
  std::shared_ptr<void> cudnn_;
};

// Names the work that is queued on `stream` while it lives. The GPU marks its way through scopes in
// stream order, so a report names the scope that faulted, however much later a call noticed.
// Scopes nest, and can be captured in a graph.
class Scope {
 public:
  Scope(cudaStream_t stream, const char* name) : stream_(stream) {
    relight_scope_enter(stream, name);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { relight_scope_leave(stream_); }

 private:
  cudaStream_t stream_;
};

}  // namespace relight

#endif  // RELIGHT_CUDA_HPP_
