#include <optional>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "runtime/cuda/health.h"
#include "runtime/cuda/host_mapping.h"
#include "runtime/cuda/scopes.h"
#include "runtime/device/core_dumps.h"
#include "runtime/device/device.h"
#include "runtime/device/overlap.h"
#include "runtime/device/watchdog.h"
#include "runtime/link/leave.h"

namespace relight {

extern const unsigned char kFaultKernels[];

namespace {

bool ByCopyEngine(const Region& region, const SnapshotOrder& order) {
  return !order.device_area_on_gpu && region.bytes >= kLargeEntryBytes;
}

// An injected hang ends by itself, so that it cannot hold a shared GPU for good.
constexpr uint64_t kHangNanoseconds = 15'000'000'000;

absl::Status Launch(const char* name, uint64_t argument, CUstream stream) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  RETURN_IF_ERROR(CU(cuModuleLoadData(&module, kFaultKernels)));
  RETURN_IF_ERROR(CU(cuModuleGetFunction(&kernel, module, name)));
  void* arguments[] = {&argument};
  return CU(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr));
}

absl::Status QueueFault(std::string_view kind, CUstream stream) {
  if (kind == "illegal_address") return Launch("RelightInjectedWrite", 16, stream);
  if (kind == "illegal_instruction") return Launch("RelightInjectedInstruction", 2, stream);
  if (kind == "device_assert") return Launch("RelightInjectedAssert", 1, stream);
  if (kind == "hang") return Launch("RelightInjectedHang", kHangNanoseconds, stream);
  CUdeviceptr memory = 0;
  if (kind == "misaligned_address") {
    RETURN_IF_ERROR(CU(cuMemAlloc(&memory, 8)));
    return Launch("RelightInjectedWrite", memory + 1, stream);
  }
  const absl::Status allocated = CU(cuMemAlloc(&memory, size_t{1} << 42));
  if (!absl::IsResourceExhausted(allocated)) return allocated;
  ReportFault(MakeFault(pb::DEVICE_OOM, std::string(allocated.message())));
}

class CudaDevice final : public Device {
 public:
  CudaDevice(Gpu& gpu, CUstream stream)
      : gpu_(gpu),
        stream_(stream),
        copier_(gpu.kernels()),
        checker_(gpu.kernels()),
        watchdog_(gpu.context()) {}

  ~CudaDevice() override {
    if (!gpu_.exists()) return;
    const auto use = gpu_.Use();
    copier_.Release();
    checker_.Release();
    if (event_ != nullptr) cu().cuEventDestroy(event_);
  }

  absl::Status Start(SharedProgress& progress) {
    const auto use = gpu_.Use();
    steps_done_ = ShareWithGpu(&progress.steps_done);
    if (steps_done_ == 0) {
      Probe("Relight's start");
      return absl::UnavailableError("the GPU cannot map host memory, where it must write marks");
    }
    RETURN_IF_ERROR(CU(cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING)));
    RETURN_IF_ERROR(checker_.Reserve(0));
    return copier_.Reserve(0);
  }

  Gpu* gpu() override { return &gpu_; }

  void AddStream(void* stream) override {
    const auto other = static_cast<CUstream>(stream);
    if (other != stream_ && !absl::c_linear_search(others_, other)) others_.push_back(other);
  }

  bool Capturing() override {
    const auto use = gpu_.Use();
    const auto capturing = [](CUstream stream) {
      CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
      const CUresult result = cu().cuStreamIsCapturing(stream, &status);
      return status != CU_STREAM_CAPTURE_STATUS_NONE ||
             result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    };
    return capturing(stream_) || absl::c_any_of(others_, capturing);
  }

  absl::Status Synchronize() override {
    const auto use = gpu_.Use();
    for (CUstream other : others_) RETURN_IF_ERROR(CU(cuStreamSynchronize(other)));
    RETURN_IF_ERROR(CU(cuStreamSynchronize(stream_)));
    return CU(cuStreamSynchronize(gpu_.side_stream()));
  }

  absl::Status MarkStepsDone(int64_t steps) override {
    const auto use = gpu_.Use();
    return QueueWrite(gpu_.kernels(), steps_done_, steps, stream_);
  }

  absl::Status QueueSnapshot(const SnapshotOrder& order) override {
    const auto use = gpu_.Use();
    RETURN_IF_ERROR(Join());
    RETURN_IF_ERROR(SetSpans(order));
    const bool overlapped = order.late == SnapshotOrder::kOverlapped;
    if (overlapped) RETURN_IF_ERROR(Order(stream_, gpu_.side_stream()));

    // Training waits for the sums, so they are those of the boundary whatever it writes next.
    const CUdeviceptr area =
        order.device_area_on_gpu ? Address(order.device_area) : order.pin.ForGpu(order.device_area);
    RETURN_IF_ERROR(copier_.QueueCopy(area, order.outdated_mark, stream_));
    if (!order.device_area_on_gpu) RETURN_IF_ERROR(QueueLargeEntries(order));
    RETURN_IF_ERROR(copier_.QueueCommit(order.pin.ForGpu(order.records),
                                        order.pin.ForGpu(order.commit), order.ticket,
                                        overlapped ? Closing::kPublish : Closing::kMark, stream_));
    if (order.awaits_update()) overlap_.emplace(gpu_, order);
    return Release();
  }

  absl::Status BeforeUpdate() override {
    if (!overlap_ || Capturing()) return absl::OkStatus();
    const auto use = gpu_.Use();
    if (!overlap_->AreAllocated()) return AbandonOverlap();
    RETURN_IF_ERROR(Join());
    RETURN_IF_ERROR(checker_.QueueStamp(overlap_->commit + offsetof(Commit, awaited_ns), stream_));
    RETURN_IF_ERROR(checker_.SetSpans(overlap_->spans(), stream_));
    RETURN_IF_ERROR(checker_.QueueCopy(0, 0, stream_));
    if (!overlap_->AwaitQueued()) return AbandonOverlap();
    RETURN_IF_ERROR(Order(gpu_.side_stream(), stream_));
    RETURN_IF_ERROR(checker_.QueueCommit(overlap_->records, overlap_->commit, overlap_->ticket,
                                         Closing::kCheck, stream_));
    overlap_.reset();
    return Release();
  }

  absl::Status AbandonOverlap() override {
    if (!overlap_) return absl::OkStatus();
    const auto use = gpu_.Use();
    const CUdeviceptr checked = overlap_->commit + offsetof(Commit, checked);
    const uint64_t ticket = overlap_->ticket;
    overlap_.reset();
    RETURN_IF_ERROR(Order(gpu_.side_stream(), stream_));
    RETURN_IF_ERROR(QueueWrite(gpu_.kernels(), checked, ticket, stream_));
    return Release();
  }

  void ForgetOverlap() override { overlap_.reset(); }
  bool AwaitsUpdate() const override { return overlap_.has_value(); }
  bool ReadsUnguardedMemory() const override { return overlap_ && overlap_->unguarded(); }

  absl::Status Inject(std::string_view kind) override {
    const auto use = gpu_.Use();
    EnterScope(stream_, absl::StrCat("injected ", kind));
    const absl::Status queued = QueueFault(kind, stream_);
    LeaveScope(stream_);
    return queued;
  }

  void LoopEnded() override { watchdog_.Relax(); }

 private:
  // What `later` does from now on follows all that `earlier` has queued.
  absl::Status Order(CUstream earlier, CUstream later) {
    if (earlier == later) return absl::OkStatus();
    RETURN_IF_ERROR(CU(cuEventRecord(event_, earlier)));
    return CU(cuStreamWaitEvent(later, event_, 0));
  }

  // Between these two, the trainer's other streams wait for the training stream.
  absl::Status Join() {
    for (CUstream other : others_) RETURN_IF_ERROR(Order(other, stream_));
    return absl::OkStatus();
  }

  absl::Status Release() {
    for (CUstream other : others_) RETURN_IF_ERROR(Order(stream_, other));
    return absl::OkStatus();
  }

  absl::Status SetSpans(const SnapshotOrder& order) {
    const std::pair wanted(order.version, order.device_area_on_gpu);
    if (spans_for_ == wanted) return absl::OkStatus();
    std::vector<Span> spans;
    for (int i = 0; i < order.state.size(); ++i) {
      const Region& region = order.state.regions[i];
      if (!region.on_gpu || order.state.IsAlias(i)) continue;
      spans.push_back({Address(region.data), region.offset, region.bytes, region.mask, 0,
                       static_cast<uint32_t>(i), !ByCopyEngine(region, order), region.watched});
    }
    RETURN_IF_ERROR(copier_.SetSpans(std::move(spans), stream_));
    spans_for_ = wanted;
    return absl::OkStatus();
  }

  absl::Status QueueLargeEntries(const SnapshotOrder& order) const {
    for (int i = 0; i < order.state.size(); ++i) {
      const Region& region = order.state.regions[i];
      if (!region.on_gpu || order.state.IsAlias(i) || !ByCopyEngine(region, order)) continue;
      if (region.late && order.late != SnapshotOrder::kCopied) continue;
      RETURN_IF_ERROR(
          QueueToHost(order.device_area + region.offset, region.data, region.bytes, stream_));
    }
    return absl::OkStatus();
  }

  Gpu& gpu_;
  CUstream stream_;
  std::vector<CUstream> others_;
  CUevent event_ = nullptr;
  CUdeviceptr steps_done_ = 0;
  Copier copier_;
  Copier checker_;  // Of the late entries.
  std::optional<std::pair<uint64_t, bool>> spans_for_;
  std::optional<Overlap> overlap_;
  Watchdog watchdog_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeCudaDevice(Gpu& gpu, CUstream stream,
                                                       SharedProgress& progress) {
  RETURN_IF_ERROR(CheckCoreDumpFlags());
  auto device = std::make_unique<CudaDevice>(gpu, stream);
  RETURN_IF_ERROR(device->Start(progress));
  return device;
}

}  // namespace relight
