#include "runtime/cuda/copier.h"

#include <algorithm>

#include "base/status_macros.h"
#include "runtime/cuda/health.h"

namespace relight {

extern const unsigned char kCopyKernels[];

namespace {

constexpr size_t kLeastCapacity = 4096;

template <typename... Arguments>
absl::Status Launch(CUfunction kernel, uint32_t blocks, uint32_t threads, CUstream stream,
                    Arguments... arguments) {
  void* pointers[] = {&arguments...};
  return CU(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, nullptr));
}

}  // namespace

absl::StatusOr<Kernels> LoadKernels() {
  CUmodule module = nullptr;
  Kernels kernels;
  RETURN_IF_ERROR(CU(cuModuleLoadData(&module, kCopyKernels)));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernels.copy, module, "RelightCopy")));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernels.commit, module, "RelightCommit")));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernels.stamp, module, "RelightStamp")));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernels.write, module, "RelightWrite")));
  return kernels;
}

absl::Status QueueWrite(const Kernels& kernels, CUdeviceptr word, uint64_t value, CUstream stream) {
  const CUresult result =
      cu().cuStreamWriteValue64(stream, word, value, CU_STREAM_WRITE_VALUE_DEFAULT);
  // Not every GPU has 64-bit stream writes.
  if (result == CUDA_ERROR_NOT_SUPPORTED) return Launch(kernels.write, 1, 1, stream, word, value);
  return CheckDriverCall(result, "cuStreamWriteValue64");
}

absl::Status Copier::Reserve(size_t spans) {
  if (memory_ != 0 && spans <= capacity_) return absl::OkStatus();
  const size_t capacity = std::max(kLeastCapacity, 2 * spans);
  CUdeviceptr memory = 0;
  RETURN_IF_ERROR(
      CU(cuMemAlloc(&memory, sizeof(Control) + capacity * (sizeof(Span) + sizeof(Scan)))));
  Release();
  memory_ = memory;
  capacity_ = capacity;
  return absl::OkStatus();
}

void Copier::Release() {
  if (memory_ != 0) cu().cuMemFree(memory_);  // Waits for the kernels that use it.
  memory_ = 0;
  table_ = {};
}

absl::Status Copier::SetSpans(std::vector<Span> spans, CUstream stream) {
  RETURN_IF_ERROR(Reserve(spans.size()));
  if (table_.control == nullptr) {
    RETURN_IF_ERROR(CU(cuMemsetD8Async(memory_, 0, sizeof(Control), stream)));
  }
  table_.control = reinterpret_cast<Control*>(memory_);
  table_.totals = reinterpret_cast<Scan*>(memory_ + sizeof(Control));
  table_.spans = reinterpret_cast<Span*>(Address(table_.totals) + capacity_ * sizeof(Scan));
  table_.count = spans.size();
  tiles_ = 0;
  for (Span& span : spans) {
    span.first_tile = tiles_;
    tiles_ += (span.bytes + kTileBytes - 1) / kTileBytes;
  }
  if (spans.empty()) return absl::OkStatus();
  // From pageable memory, the call has taken its own copy by the time it returns.
  RETURN_IF_ERROR(CU(cuMemcpyAsync(Address(table_.spans), Address(spans.data()),
                                   spans.size() * sizeof(Span), stream)));
  return CU(cuMemsetD8Async(Address(table_.totals), 0, table_.count * sizeof(Scan), stream));
}

absl::Status Copier::QueueCopy(CUdeviceptr base, CUdeviceptr outdated, CUstream stream) {
  if (tiles_ == 0) return absl::OkStatus();
  return Launch(kernels_.copy, tiles_, kCopyThreads, stream, table_, base, outdated);
}

absl::Status Copier::QueueCommit(CUdeviceptr records, CUdeviceptr commit, uint64_t ticket,
                                 Closing closing, CUstream stream) {
  return Launch(kernels_.commit, 1, kCommitThreads, stream, table_, records, commit, ticket,
                closing);
}

absl::StatusOr<std::vector<Scan>> Copier::ReadTotals(CUstream stream) {
  std::vector<Scan> totals(table_.count);
  if (totals.empty()) return totals;
  RETURN_IF_ERROR(CU(cuMemcpyAsync(Address(totals.data()), Address(table_.totals),
                                   totals.size() * sizeof(Scan), stream)));
  RETURN_IF_ERROR(CU(cuStreamSynchronize(stream)));
  return totals;
}

absl::Status Copier::QueueStamp(CUdeviceptr time, CUstream stream) {
  return Launch(kernels_.stamp, 1, 1, stream, time);
}

}  // namespace relight
