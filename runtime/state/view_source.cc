#include "runtime/state/view_source.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/snapshot/checksum.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/memory/pin.h"

namespace relight {

absl::Status ChecksumError(const pb::Entry& entry) {
  return absl::DataLossError(absl::StrCat(Quoted(entry.name()), " does not match its checksum"));
}

absl::Status ViewSource::Read(int entry, uint64_t offset, absl::Span<char> into) {
  const Region& region = view_.regions[entry];
  if (offset == 0) sum_ = 0;
  if (region.on_gpu) {
    const auto use = gpu_->Use();
    CUstream stream = gpu_->background_stream();
    RETURN_IF_ERROR(QueueToHost(into.data(), region.data + offset, into.size(), stream));
    RETURN_IF_ERROR(CU(cuStreamSynchronize(stream)));
    sum_ += Checksum({into.data(), into.size()}, offset);
  } else {
    sum_ += CopyAndScan(region.data + offset, into.data(), into.size(), 0, offset).sum;
  }
  if (offset + into.size() < region.bytes || sum_ == region.sum) return absl::OkStatus();
  found_damage_ = true;
  return ChecksumError(view_.state.entries(entry));
}

}  // namespace relight
