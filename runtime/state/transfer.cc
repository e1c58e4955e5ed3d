#include "runtime/state/transfer.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/upload.h"

namespace relight {
namespace {

const Region& ArrivalOf(const Move& move) { return move.to.data != nullptr ? move.to : move.from; }

// Does all that needs the GPU, and fills in the scans of what arrives there.
absl::Status RunOnGpu(Gpu& gpu, const std::vector<Move>& moves, std::vector<Scan>& scans) {
  const auto use = gpu.Use();
  CUstream stream = gpu.side_stream();
  std::vector<Span> spans;
  std::vector<ByteCopy> uploads;
  for (uint32_t i = 0; i < moves.size(); ++i) {
    const auto& [from, to] = moves[i];
    const Region& arrival = ArrivalOf(moves[i]);
    if (from.bytes == 0) continue;
    if (!from.on_gpu && arrival.on_gpu) uploads.push_back({to.data, from.data, from.bytes});
    if (from.on_gpu && !arrival.on_gpu) {
      RETURN_IF_ERROR(QueueToHost(to.data, from.data, from.bytes, stream));
    }
    if (!arrival.on_gpu) continue;
    const bool copied = from.on_gpu && to.data != nullptr;
    spans.push_back({Address(from.on_gpu ? from.data : to.data), Address(to.data), from.bytes,
                     from.mask, 0, i, copied, 0});
  }
  RETURN_IF_ERROR(Upload(gpu, uploads));
  RETURN_IF_ERROR(gpu.copier().SetSpans(spans, stream));
  RETURN_IF_ERROR(gpu.copier().QueueCopy(0, 0, stream));
  ASSIGN_OR_RETURN(const std::vector<Scan> totals, gpu.copier().ReadTotals(stream));
  for (size_t i = 0; i < spans.size(); ++i) scans[spans[i].record] = totals[i];
  return CU(cuStreamSynchronize(stream));
}

uint64_t Scramble(uint64_t value) {
  for (int round = 0; round < 2; ++round) value = (value ^ (value >> 32)) * kKeyStep;
  return value ^ (value >> 32);
}

}  // namespace

absl::StatusOr<std::vector<Scan>> CopyAndScan(Gpu* gpu, const std::vector<Move>& moves) {
  std::vector<Scan> scans(moves.size());
  if (gpu != nullptr) RETURN_IF_ERROR(RunOnGpu(*gpu, moves, scans));
  for (size_t i = 0; i < moves.size(); ++i) {
    const auto& [from, to] = moves[i];
    if (ArrivalOf(moves[i]).on_gpu) continue;
    scans[i] = from.on_gpu ? CopyAndScan(to.data, nullptr, from.bytes, from.mask)
                           : CopyAndScan(from.data, to.data, from.bytes, from.mask);
  }
  return scans;
}

absl::StatusOr<std::vector<Scan>> ScanView(Gpu* gpu, const StateView& view) {
  std::vector<Move> moves;
  moves.reserve(view.regions.size());
  for (const Region& region : view.regions) moves.push_back({region, {}});
  return CopyAndScan(gpu, moves);
}

absl::Status ChecksumError(const pb::Entry& entry) {
  return absl::DataLossError(absl::StrCat(Quoted(entry.name()), " does not match its checksum"));
}

uint64_t DigestOf(const pb::Entry& entry, uint64_t sum) {
  const std::string description =
      absl::StrCat(entry.name(), "/", entry.dtype(), "/", absl::StrJoin(entry.shape(), ","));
  return Scramble(Scramble(Checksum(description)) + sum);
}

absl::StatusOr<uint64_t> DigestOf(Gpu* gpu, const StateView& view) {
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu, view));
  uint64_t digest = 0;
  for (int i = 0; i < view.size(); ++i) digest += DigestOf(view.state.entries(i), scans[i].sum);
  return digest;
}

}  // namespace relight
