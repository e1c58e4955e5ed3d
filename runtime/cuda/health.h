// Judges failed calls. None of these returns once it has found the context dead.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "relight/relight.h"
#include "runtime/cuda/driver.h"

// Calls the driver, as in CU(cuInit(0)), and gives a Status.
#define CU(call) ::relight::CheckDriverCall(::relight::cu().call, #call)

namespace relight {

// ResourceExhausted for an allocation that failed.
absl::Status CheckDriverCall(CUresult result, const char* call);

// For a trainer's call. Describes the error. `name` may be null.
std::string JudgeFailure(relight_api api, int status, const char* name, std::string_view call);

// Asks the current context, or else the one that trains. Does not synchronize.
void Probe(std::string_view noticed_by);

// Names the context that trains, for threads that have none.
void SetTrainingContext(CUcontext context);

// Whether this answer to a query, which cannot fail by itself, shows a dead context.
bool ShowsDeadContext(CUresult answer);
[[noreturn]] void ReportDeadContext(CUresult error, std::string_view noticed_by, int64_t seen_ns);

}  // namespace relight
