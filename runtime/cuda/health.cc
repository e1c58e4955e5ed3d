#include "runtime/cuda/health.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "base/monotonic.h"
#include "proto/json.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/errors.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/scopes.h"
#include "runtime/link/leave.h"

namespace relight {
namespace {

std::atomic<CUcontext> training_context = nullptr;

// "CUDA error 700: an illegal memory access was encountered (CUDA_ERROR_ILLEGAL_ADDRESS)"
std::string DescribeCudaError(int code) {
  const char* name = nullptr;
  const char* words = nullptr;
  if (DriverIsLoaded() && OpenDriver().ok()) {
    cu().cuGetErrorName(static_cast<CUresult>(code), &name);
    cu().cuGetErrorString(static_cast<CUresult>(code), &words);
  }
  if (name == nullptr || words == nullptr) return absl::StrCat("CUDA error ", code);
  return absl::StrCat("CUDA error ", code, ": ", words, " (", name, ")");
}

void EndIfDead(int code, std::string_view noticed_by) {
  const Aftermath aftermath = ClassifyCudaError(code).aftermath;
  if (aftermath == Aftermath::kUnsure) Probe(noticed_by);
  if (aftermath == Aftermath::kDead) {
    ReportDeadContext(static_cast<CUresult>(code), noticed_by, MonotonicNanos());
  }
}

void ProbeContext(CUcontext context, std::string_view noticed_by) {
  const InContext in_context(context);
  // A new stream, since a query of one that is being captured would spoil the capture.
  CUstream stream = nullptr;
  CUresult answer = cu().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  if (answer == CUDA_SUCCESS) answer = cu().cuStreamQuery(stream);
  if (ShowsDeadContext(answer)) ReportDeadContext(answer, noticed_by, MonotonicNanos());
  if (stream != nullptr) cu().cuStreamDestroy(stream);
}

}  // namespace

bool ShowsDeadContext(CUresult answer) {
  return ClassifyCudaError(answer).aftermath != Aftermath::kHealthy;
}

void ReportDeadContext(CUresult error, std::string_view noticed_by, int64_t seen_ns) {
  pb::Fault fault = MakeFault(ClassifyCudaError(error).kind, DescribeCudaError(error));
  fault.set_scope(ValidUtf8(FaultedScope()));
  fault.set_noticed_by(std::string(noticed_by));
  fault.set_seen_monotonic_ns(seen_ns);
  ReportFault(std::move(fault));
}

void SetTrainingContext(CUcontext context) { training_context = context; }

void Probe(std::string_view noticed_by) {
  CUcontext current = CurrentContext();
  CUcontext training = training_context;
  if (current != nullptr) ProbeContext(current, noticed_by);
  // The state may be on another GPU than the current one.
  if (training != nullptr && training != current) ProbeContext(training, noticed_by);
}

absl::Status CheckDriverCall(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const std::string_view text = call;
  const std::string_view function = text.substr(0, text.find('('));
  EndIfDead(result, absl::StrCat("Relight's ", function));
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(function, " gave ", DescribeCudaError(result))};
}

std::string JudgeFailure(relight_api api, int status, const char* name, std::string_view call) {
  const bool is_cuda = api == RELIGHT_API_CUDA_RUNTIME || api == RELIGHT_API_CUDA_DRIVER;
  if (is_cuda) {
    EndIfDead(status, call);
  } else {
    Probe(call);  // A library's status is a symptom.
  }
  if (is_cuda && name == nullptr) return absl::StrCat(DescribeCudaError(status), " in ", call);
  const std::string named = name != nullptr ? name : StatusName(api, status);
  return absl::StrCat(LibraryName(api), " error ", status, named.empty() ? "" : ": ", named, " in ",
                      call);
}

}  // namespace relight
