// The ways in which a worker ends its own process. No destructor or exit handler runs: with a dead
// context they can hang, and every moment delays the successor.
#pragma once

#include "proto/control.pb.h"

namespace relight {

// Fills in the time, and the step unless `fault` has one that is not negative. Of several threads,
// the first reports and the rest wait for the end.
[[noreturn]] void ReportFault(pb::Fault fault);

// A fault of `kind` whose step is the one under way.
pb::Fault MakeFault(pb::FailureKind kind, std::string error);

[[noreturn]] void Leave(pb::FromWorker::Leaving::Reason reason, int signal = 0);

}  // namespace relight
