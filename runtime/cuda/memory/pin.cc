#include "runtime/cuda/memory/pin.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/status_macros.h"
#include "checkpoint/snapshot/slot_layout.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

constexpr uint64_t kPieceBytes = 32 << 20;
constexpr int kMostQueued = 256;  // The driver blocks at about a thousand.

// Pieces end at multiples of their size in the address space, so a copy needs no Pin to find them.
uint64_t FirstPiece(const char* host, uint64_t bytes) {
  return std::min<uint64_t>(bytes, kPieceBytes - Address(host) % kPieceBytes);
}

absl::Status QueueInPieces(char* to, const char* from, uint64_t bytes, const char* host,
                           CUstream stream) {
  for (uint64_t at = 0; at < bytes;) {
    const uint64_t size = FirstPiece(host + at, bytes - at);
    RETURN_IF_ERROR(CU(cuMemcpyAsync(Address(to + at), Address(from + at), size, stream)));
    at += size;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Pin::Cover(Gpu& gpu, char* data, uint64_t bytes, const std::function<bool()>& go_on) {
  Release();
  gpu_ = &gpu;
  bytes = RoundUp(bytes, kPageBytes);
  const auto use = gpu.Use();
  // Pieces are contiguous for the GPU only where it uses the host's own addresses.
  const bool in_pieces =
      gpu.Attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0;
  for (uint64_t at = 0; at < bytes;) {
    if (at > 0 && !go_on()) return absl::CancelledError("the run is closing");
    const uint64_t size = in_pieces ? FirstPiece(data + at, bytes - at) : bytes;
    RETURN_IF_ERROR(CU(cuMemHostRegister(data + at, size, CU_MEMHOSTREGISTER_DEVICEMAP)));
    pieces_.push_back(data + at);
    at += size;
  }
  CUdeviceptr address = Address(data);
  if (!in_pieces) RETURN_IF_ERROR(CU(cuMemHostGetDevicePointer(&address, data, 0)));
  shift_ = address - Address(data);
  bytes_ = bytes;
  return absl::OkStatus();
}

void Pin::Release() {
  if (!pieces_.empty() && gpu_->exists()) {
    const auto use = gpu_->Use();
    for (char* piece : pieces_) cu().cuMemHostUnregister(piece);
  }
  pieces_.clear();
  bytes_ = 0;
}

absl::Status QueueToHost(char* to, const char* from, uint64_t bytes, CUstream stream) {
  return QueueInPieces(to, from, bytes, to, stream);
}

absl::Status QueueToGpu(char* to, const char* from, uint64_t bytes, CUstream stream) {
  return QueueInPieces(to, from, bytes, from, stream);
}

absl::Status FeedToHost(const std::vector<ByteCopy>& copies, CUstream stream,
                        const std::function<bool()>& go_on) {
  int queued = 0;
  for (const auto& [to, from, bytes] : copies) {
    for (uint64_t at = 0; at < bytes;) {
      if (++queued % kMostQueued == 0) AwaitIdle(stream, go_on);
      if (!go_on()) return absl::AbortedError("the copy was given up");
      const uint64_t size = FirstPiece(to + at, bytes - at);
      RETURN_IF_ERROR(CU(cuMemcpyDtoHAsync(to + at, Address(from + at), size, stream)));
      at += size;
    }
  }
  return absl::OkStatus();
}

void AwaitIdle(CUstream stream, const std::function<bool()>& go_on) {
  while (cu().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY && go_on()) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace relight
