// Which CUDA errors kill the context. The runtime and the driver number their errors alike.
#pragma once

#include "proto/fault.pb.h"

namespace relight {

enum class Aftermath {
  kHealthy,
  kDead,    // Sticky: every later call fails, until the process ends.
  kUnsure,  // Only a probe can tell.
};

struct ErrorClass {
  Aftermath aftermath;
  pb::FailureKind kind;  // If the context is dead.
};

ErrorClass ClassifyCudaError(int code);

}  // namespace relight
