// What the hook in python/startup/ needs to protect the Trainer of an unedited script.
#pragma once

#include "proto/options.pb.h"
#include "recovery/launch/invocation.h"
#include "recovery/process/launch.h"

namespace relight {

// The folder for the run directories of such scripts. Without it the hook does nothing.
inline constexpr char kRunsVariable[] = "_RELIGHT_RUNS";

// With `seeds`, the global generators of each Python process are seeded from the run's seed.
void ConfigureTrainerHook(const Invocation& invocation, const pb::Options& options, bool seeds,
                          Launch& launch);

}  // namespace relight
