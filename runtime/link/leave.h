// The ways in which a worker ends its own process. But for a stop, no destructor or exit handler
// runs: with a dead context they can hang, and every moment delays the successor.
#pragma once

#include "absl/status/status.h"
#include "proto/control.pb.h"

namespace relight {

// Fills in the time, and the step unless `fault` has one that is not negative. Of several threads,
// the first reports and the rest wait for the end.
[[noreturn]] void ReportFault(pb::Fault fault);

// From now on, a worker that reports a dead context lives on until this eventfd can be read, so
// that its memory can be opened for a rescue. -1 ends that.
void AwaitRescueAfterFault(int release);
// For a signal handler that would end the process.
void BlockIfAwaitingRescue();

// A fault of `kind` whose step is the one under way.
pb::Fault MakeFault(pb::FailureKind kind, std::string error);

[[noreturn]] void Leave(pb::FromWorker::Leaving::Reason reason);
[[noreturn]] void Leave(const pb::FromWorker::Leaving& leaving);

// For a worker whose last state is committed. Gives the error that carries the stop out of the
// program. However that exits, it is with this error's code, unless the stop is forgotten first.
absl::Status AnnounceStop(int signal);
void ForgetStop();

}  // namespace relight
