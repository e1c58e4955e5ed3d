// Run, up to its loop: opening and tracking.
#include "runtime/run/run.h"

#include <filesystem>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/store/history.h"
#include "proto/options/folders.h"
#include "runtime/cuda/health.h"
#include "runtime/link/heartbeat.h"
#include "runtime/run/metrics.h"
#include "runtime/state/transfer.h"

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

absl::StatusOr<pb::ToWorker::Opened> OpenDirectory(Link& link, const RunSpec& spec) {
  if (spec.dir.empty()) return MisuseError("a run needs a directory");
  // As an absolute path, an address would pass for a folder.
  if (const absl::Status named = CheckFolderName(spec.dir); !named.ok()) {
    return MisuseError(
        absl::StrCat("the run directory cannot be '", spec.dir, "': ", named.message(), "."));
  }
  std::error_code ignored;
  pb::FromWorker request;
  request.mutable_open()->set_dir(std::filesystem::absolute(spec.dir, ignored));
  request.mutable_open()->mutable_settings()->insert(spec.settings.begin(), spec.settings.end());
  request.mutable_open()->set_most_machines(spec.group.MostMachines());
  ASSIGN_OR_RETURN(pb::ToWorker reply, link.Request(request, nullptr));
  return std::move(*reply.mutable_opened());
}

absl::StatusOr<std::unique_ptr<Run>> Run::Open(const RunSpec& spec) {
  ASSIGN_OR_RETURN(Link * link, Link::Get());
  if (spec.group.several() && !link->supervised()) {
    return MisuseError(
        "a job of several ranks needs a supervisor on each machine. Put `relight run "
        "--` before its launcher.");
  }
  ASSIGN_OR_RETURN(const pb::ToWorker::Opened opened, OpenDirectory(*link, spec));
  std::unique_ptr<Run> run(new Run(*link, spec, opened.options()));
  run->found_state_ = opened.has_state();
  if (run->found_state_ || run->was_standby_) run->checks_.AllowMoves();
  run->machine_ = opened.machine();
  run->needs_gpu_ = opened.needs_gpu();
  run->seed_if_new_ = opened.seed();
  link->progress().left_ns = 0;
  if (spec.uses_cuda) RETURN_IF_ERROR(run->UseGpu(nullptr));
  return run;
}

Run::Run(Link& link, const RunSpec& spec, pb::Options options)
    : link_(link),
      spec_(spec),
      options_(std::move(options)),
      group_(spec.group),
      store_(RealFileSystem(), options_.dir(), options_.mirror()),
      frozen_(tracked_, store_, group_),
      checks_(tracked_),
      best_metric_(MetricOf(options_.keep_best())),
      device_(MakeCpuDevice(link.progress())),
      was_standby_(link.standby()) {}

Run::~Run() {
  NoteLeaving(link_.progress());
  if (device_->gpu() != nullptr) Probe("the end of the run");
  if (tiers_) Beat(link_.progress(), SharedProgress::kAfterLoop);
  restorer_.reset();
  tiers_.reset();
  link_.RunClosed();
  // A launcher signals the other ranks as soon as one exits, which must not cut their clean-up
  // short.
  if (!stop_.ok() && group_.several()) {
    stop_signals_.reset();
    [[maybe_unused]] static const StopSignals* const to_the_end = new (std::nothrow) StopSignals;
  }
}

absl::Status Run::UseGpu(const PointerInfo* first_tensor) {
  const auto stream = static_cast<CUstream>(spec_.stream);
  ASSIGN_OR_RETURN(Gpu * gpu, GpuOf(stream, first_tensor));
  if (gpu == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(device_, MakeCudaDevice(*gpu, stream, link_.progress()));
  for (void* other : other_streams_) device_->AddStream(other);
  const std::map<std::string, std::string> description = gpu->Description();
  heading_.mutable_environment()->insert(description.begin(), description.end());
  return absl::OkStatus();
}

absl::StatusOr<bool> Run::WillResume(const std::string& dir) const {
  std::error_code ignored;
  if (dir == spec_.dir || std::filesystem::equivalent(dir, options_.dir(), ignored)) {
    return found_state_;
  }
  return HasState(RealFileSystem(), dir, "");
}

void Run::AddStream(void* stream) {
  other_streams_.push_back(stream);
  device_->AddStream(stream);
}

absl::Status Run::Track(const relight_tensor& tensor) {
  ASSIGN_OR_RETURN(const PointerInfo where, Locate(tensor.data));
  if (where.on_gpu() && device_->gpu() == nullptr) RETURN_IF_ERROR(UseGpu(&where));
  if (where.kind == PointerInfo::kDevice && where.ordinal != device_->gpu()->device()) {
    return MisuseError(absl::StrCat("cannot track ", Quoted(tensor.name), ": it is on GPU ",
                                    where.ordinal, ", but this run trains on GPU ",
                                    device_->gpu()->device()));
  }
  // The ranks have one frozen set between them.
  relight_tensor known = tensor;
  if (group_.several() && (known.flags & RELIGHT_REPLICATED) == 0) {
    known.flags &= ~uint32_t{RELIGHT_FROZEN | RELIGHT_MAYBE_FROZEN};
  }
  RETURN_IF_ERROR(checks_.BeforeTrack(known.name, known.data));
  return tracked_.Track(known, where);
}

absl::Status Run::TrackBlob(std::string_view name, const BlobCallbacks& callbacks) {
  RETURN_IF_ERROR(checks_.BeforeTrack(name, std::nullopt));
  return tracked_.TrackBlob(name, callbacks);
}

absl::Status Run::Quiesce() {
  RETURN_IF_ERROR(tracked_.Refresh());
  return device_->Synchronize();
}

absl::StatusOr<uint64_t> Run::Digest() {
  if (device_->Capturing()) return MisuseError("no digest can be taken during a capture");
  RETURN_IF_ERROR(Quiesce());
  RETURN_IF_ERROR(tracked_.Gather());
  ASSIGN_OR_RETURN(const uint64_t changing, DigestOf(device_->gpu(), tracked_.changing()));
  ASSIGN_OR_RETURN(const uint64_t frozen, DigestOf(device_->gpu(), tracked_.frozen()));
  return changing + frozen;
}

absl::Status Run::BeforeUpdate() {
  // Within a graph it would not be called again.
  announces_updates_ = !device_->Capturing();
  return device_->BeforeUpdate();
}

void Run::Metric(const std::string& name, double value) {
  if (!tiers_) return;  // A standby's rehearsal, or the like: it measures no state of this run.
  is_best_ |= RecordMetric(options_.keep_best(), name, value, heading_);
  if (group_.leads()) best_metric_.Reported(name, heading_);
  pb::FromWorker note;
  note.mutable_metric()->set_name(name);
  note.mutable_metric()->set_value(value);
  note.mutable_metric()->set_step(heading_.id().step());
  link_.Note(note);
}

}  // namespace relight
