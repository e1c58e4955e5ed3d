#include "runtime/run/trainer.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "runtime/cuda/health.h"
#include "runtime/state/transfer.h"
#include "runtime/tiers/snapshotter.h"

namespace relight {
namespace {

// Null if there is no telling yet.
absl::StatusOr<Gpu*> GpuOf(CUstream stream, const PointerInfo* tensor) {
  CUcontext context = CurrentContext();
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    RETURN_IF_ERROR(OpenDriver());
    RETURN_IF_ERROR(CU(cuStreamGetCtx(stream, &context)));
  } else if (tensor != nullptr && tensor->kind == PointerInfo::kDevice) {
    if (tensor->context == nullptr) return Gpu::Numbered(tensor->ordinal);
    context = tensor->context;
  } else if (tensor != nullptr && context == nullptr) {
    return Gpu::Numbered(tensor->ordinal);
  }
  if (context == nullptr) return nullptr;
  return Gpu::Of(context);
}

}  // namespace

Trainer::Trainer(void* stream, Store& store, const Group& group, SharedProgress& progress,
                 pb::State& heading)
    : group_(group),
      progress_(progress),
      heading_(heading),
      frozen_(tracked_, store, group),
      device_(MakeCpuDevice(progress)),
      stream_(static_cast<CUstream>(stream)) {}

absl::Status Trainer::FindGpu(const PointerInfo* first_tensor) {
  if (gpu() != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(Gpu * found, GpuOf(stream_, first_tensor));
  if (found == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(device_, MakeCudaDevice(*found, stream_, progress_));
  for (void* other : other_streams_) device_->AddStream(other);
  const std::map<std::string, std::string> description = found->Description();
  heading_.mutable_environment()->insert(description.begin(), description.end());
  return absl::OkStatus();
}

void Trainer::AddStream(void* stream) {
  other_streams_.push_back(stream);
  device_->AddStream(stream);
}

absl::Status Trainer::Track(const relight_tensor& tensor) {
  ASSIGN_OR_RETURN(const PointerInfo where, Locate(tensor.data));
  if (where.on_gpu()) RETURN_IF_ERROR(FindGpu(&where));
  if (where.kind == PointerInfo::kDevice && where.ordinal != gpu()->device()) {
    return MisuseError(absl::StrCat("cannot track ", Quoted(tensor.name), ": it is on GPU ",
                                    where.ordinal, ", but this run trains on GPU ",
                                    gpu()->device()));
  }
  RETURN_IF_ERROR(checks_.BeforeTrack(tensor.name, tensor.data));
  return tracked_.Track(tensor, where);
}

absl::Status Trainer::TrackBlob(std::string_view name, const BlobCallbacks& callbacks) {
  RETURN_IF_ERROR(checks_.BeforeTrack(name, std::nullopt));
  return tracked_.TrackBlob(name, callbacks);
}

absl::Status Trainer::Quiesce() {
  RETURN_IF_ERROR(tracked_.Refresh());
  return device_->Synchronize();
}

absl::Status Trainer::Gather() {
  RETURN_IF_ERROR(Quiesce());
  return tracked_.Gather();
}

absl::StatusOr<uint64_t> Trainer::Digest() {
  if (device_->Capturing()) return MisuseError("no digest can be taken during a capture");
  RETURN_IF_ERROR(Gather());
  ASSIGN_OR_RETURN(const uint64_t changing, DigestOf(gpu(), tracked_.changing()));
  ASSIGN_OR_RETURN(const uint64_t frozen, DigestOf(gpu(), tracked_.frozen()));
  return changing + frozen;
}

absl::Status Trainer::BeforeUpdate() {
  // Within a graph it would not be called again.
  announces_updates_ = !device_->Capturing();
  return device_->BeforeUpdate();
}

absl::Status Trainer::BeforeLoad() {
  RETURN_IF_ERROR(Quiesce());
  frozen_.Forget();
  return frozen_.Learn(gpu());
}

absl::Status Trainer::AfterLoad(std::optional<int64_t> step) {
  RETURN_IF_ERROR(frozen_.Learn(gpu()));
  RETURN_IF_ERROR(tracked_.GatherScanned());
  const StateView& view = tracked_.changing();
  std::vector<Move> moves(view.size());
  for (int i = 0; i < view.size(); ++i) {
    if (view.regions[i].mask != 0) moves[i].from = view.regions[i];
  }
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, CopyAndScan(gpu(), moves));
  for (int i = 0; i < view.size(); ++i) tracked_.Watch(i, scans[i].non_finite == 0);

  for (size_t i = 0; step && i < on_restore_.size(); ++i) {  // A hook may add another.
    RETURN_IF_ERROR(Hook(on_restore_[i])(*step));
  }
  return absl::OkStatus();
}

absl::Status Trainer::Skip(int64_t step) {
  for (const Hook& hook : std::vector<Hook>(on_skip_)) RETURN_IF_ERROR(hook(step));
  return absl::OkStatus();
}

absl::Status Trainer::CheckFinite(int64_t step) {
  RETURN_IF_ERROR(Quiesce());
  RETURN_IF_ERROR(frozen_.Check(gpu()));
  RETURN_IF_ERROR(tracked_.Gather());
  const StateView& view = tracked_.changing();
  ASSIGN_OR_RETURN(const std::vector<Scan> scans, ScanView(gpu(), view));
  for (int i = 0; i < view.size(); ++i) {
    if (scans[i].non_finite == 0) {
      tracked_.Watch(i, true);
    } else if (view.regions[i].watched) {
      ReportNonFinite(view.state.entries(i).name(), step);
    }
  }
  return absl::OkStatus();
}

absl::Status Trainer::Inject(std::string_view kind) {
  if (kind == "flip") return flips_ = true, absl::OkStatus();
  if (kind == "kill") raise(SIGKILL);
  if (kind == "segv") WriteToUnmappedMemory();
  RETURN_IF_ERROR(kind == "nan" ? WriteNan() : device_->Inject(kind));
  while (kind == "hang") pause();
  return absl::OkStatus();
}

// The lowest bit of the first number in the largest tensor, which most likely lasts.
absl::Status Trainer::FlipBit() {
  RETURN_IF_ERROR(Quiesce());
  const StateView& view = tracked_.changing();
  Region target;
  for (int i = 0; i < view.size(); ++i) {
    const bool is_tensor = view.state.entries(i).kind() == pb::Entry::TENSOR;
    if (is_tensor && view.regions[i].bytes > target.bytes) target = view.regions[i];
  }
  if (target.bytes == 0) {
    Say("warning: cannot inject flip: no tensor is tracked");
    return absl::OkStatus();
  }
  char byte = 0;
  target = {target.data, 1, target.on_gpu};
  RETURN_IF_ERROR(CopyAndScan(gpu(), {{target, {&byte, 1}}}).status());
  byte ^= 1;
  return CopyAndScan(gpu(), {{{&byte, 1}, target}}).status();
}

// Into every watched tensor, since a step may overwrite some of them.
absl::Status Trainer::WriteNan() {
  constexpr unsigned char kNanInEveryType = 0xff;
  RETURN_IF_ERROR(Quiesce());
  RETURN_IF_ERROR(tracked_.GatherScanned());
  bool written = false;
  for (const Region& region : tracked_.changing().regions) {
    if (!region.watched || region.bytes == 0) continue;
    written = true;
    const size_t bytes = std::min<size_t>(region.bytes, sizeof(double));
    if (!region.on_gpu) {
      std::memset(region.data, kNanInEveryType, bytes);
      continue;
    }
    const auto use = gpu()->Use();
    RETURN_IF_ERROR(
        CU(cuMemsetD8Async(Address(region.data), kNanInEveryType, bytes, gpu()->side_stream())));
  }
  if (!written) Say("warning: cannot inject nan: no finite floating-point tensor is tracked");
  return device_->Synchronize();
}

}  // namespace relight
