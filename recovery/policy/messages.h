// What happened, in words for the user.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "proto/journal/journal.pb.h"
#include "recovery/policy/policy.h"

namespace relight {

// "context_fault at step 120 in 'conv1': an illegal memory access (noticed by ...)"
std::string DescribeFault(const pb::Fault& fault);

// Empty for a run that begins at its beginning.
std::string DescribeRestore(const pb::Event::Restored& restored, std::string_view dir);

// What comes next, for a decision that does not end the run.
std::string DescribeRetry(const Decision& decision, const pb::Fault& fault);

// Why the run ends, for a decision that ends it.
std::string DescribeEnd(const Decision& decision, const pb::Fault& fault,
                        int attempts_without_progress);

// The cause of a stop at the step that the user chose.
std::string StopAtStepCause(const pb::Options& options);

// For a command that has not said how it resumes.
inline constexpr char kWillOnlyExplain[] =
    "a failure will be explained but not restarted, unless the command uses the Relight library "
    "or a Trainer. To allow restarts, say how it resumes (--checkpoints, --resume-args) or give "
    "--max-restarts.";

}  // namespace relight
