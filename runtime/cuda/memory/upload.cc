#include "runtime/cuda/memory/upload.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "base/status_macros.h"
#include "base/thread.h"
#include "checkpoint/snapshot/shared_memory.h"
#include "runtime/cuda/health.h"

namespace relight {
namespace {

constexpr uint64_t kBufferBytes = 2 << 20;  // Larger ones are slower, as they leave the cache.
constexpr uint64_t kBuffersOfAThread = 2;
constexpr uint64_t kLeastBatchesOfAThread = 16;
constexpr unsigned kMostThreads = 16;

using Batch = std::vector<ByteCopy>;  // What fills one buffer.

std::vector<Batch> InBatches(const std::vector<ByteCopy>& copies) {
  std::vector<Batch> batches;
  uint64_t room = 0;
  for (const auto& [to, from, bytes] : copies) {
    for (uint64_t at = 0; at < bytes;) {
      const uint64_t size = std::min(kBufferBytes, bytes - at);
      if (size > room) {
        batches.emplace_back();
        room = kBufferBytes;
      }
      batches.back().push_back({to + at, from + at, size});
      room -= size;
      at += size;
    }
  }
  return batches;
}

absl::Status Feed(Gpu& gpu, const std::vector<Batch>& batches, std::atomic<size_t>& next,
                  char* buffers) {
  const auto use = gpu.Use();
  std::array<CUstream, kBuffersOfAThread> streams{};
  const absl::Cleanup destroy = [&] {
    for (CUstream stream : streams) {
      if (stream != nullptr) cu().cuStreamDestroy(stream);
    }
  };
  for (CUstream& stream : streams) {
    RETURN_IF_ERROR(CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)));
  }
  for (size_t turn = 0, i = next++; i < batches.size(); i = next++, ++turn) {
    CUstream stream = streams[turn % kBuffersOfAThread];
    char* staged = buffers + turn % kBuffersOfAThread * kBufferBytes;
    RETURN_IF_ERROR(CU(cuStreamSynchronize(stream)));
    for (const auto& [to, from, bytes] : batches[i]) {
      std::memcpy(staged, from, bytes);
      RETURN_IF_ERROR(QueueToGpu(to, staged, bytes, stream));
      staged += bytes;
    }
  }
  for (CUstream stream : streams) RETURN_IF_ERROR(CU(cuStreamSynchronize(stream)));
  return absl::OkStatus();
}

absl::Status UploadInParallel(Gpu& gpu, const std::vector<Batch>& batches, size_t count) {
  constexpr uint64_t kShare = kBuffersOfAThread * kBufferBytes;
  ASSIGN_OR_RETURN(const SharedMemory buffers,
                   SharedMemory::Create("relight-upload", count * kShare));
  Pin pin;
  RETURN_IF_ERROR(pin.Cover(gpu, buffers.data(), buffers.size(), [] { return true; }));

  std::atomic<size_t> next = 0;
  std::vector<absl::Status> results(count);
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    threads.push_back(StartThread("relight-upload", [&, i] {
      results[i] = Feed(gpu, batches, next, buffers.data() + i * kShare);
    }));
  }
  absl::Status status;
  for (size_t i = 0; i < count; ++i) {
    threads[i].join();
    status.Update(results[i]);
  }
  return status;
}

}  // namespace

absl::Status Upload(Gpu& gpu, const std::vector<ByteCopy>& copies) {
  const std::vector<Batch> batches = InBatches(copies);
  const size_t threads =
      std::min<size_t>(batches.size() / kLeastBatchesOfAThread,
                       std::min(kMostThreads, std::thread::hardware_concurrency()));
  // A machine that cannot pin memory must still restore.
  if (threads > 0 && UploadInParallel(gpu, batches, threads).ok()) return absl::OkStatus();
  const auto use = gpu.Use();
  for (const auto& [to, from, bytes] : copies) {
    RETURN_IF_ERROR(QueueToGpu(to, from, bytes, gpu.side_stream()));
  }
  return absl::OkStatus();
}

}  // namespace relight
