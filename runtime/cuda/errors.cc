#include "runtime/cuda/errors.h"

namespace relight {
namespace {

constexpr ErrorClass kHealthy = {Aftermath::kHealthy, pb::CONTEXT_FAULT};
constexpr ErrorClass kDead = {Aftermath::kDead, pb::CONTEXT_FAULT};
constexpr ErrorClass kUnsure = {Aftermath::kUnsure, pb::CONTEXT_FAULT};

constexpr struct {
  int first;
  int last;
  ErrorClass meaning;
} kErrors[] = {
    // Bad arguments, failed allocations and failed start-ups.
    {0, 9, kHealthy},
    {12, 13, kHealthy},
    {16, 28, kHealthy},
    {31, 32, kHealthy},
    {34, 37, kHealthy},
    {43, 46, kHealthy},
    {49, 49, kHealthy},
    {52, 53, kHealthy},
    {65, 69, kHealthy},
    {98, 98, kHealthy},
    {100, 103, kHealthy},
    {127, 127, kHealthy},
    // Images, mappings and contexts.
    {200, 202, kHealthy},
    {205, 213, kHealthy},
    {214, 214, {Aftermath::kUnsure, pb::HARDWARE}},  // Uncorrectable ECC.
    {215, 219, kHealthy},
    {220, 220, {Aftermath::kUnsure, pb::HARDWARE}},  // Uncorrectable NVLink.
    {221, 225, kHealthy},
    {226, 226, {Aftermath::kDead, pb::HARDWARE}},  // Contained by the GPU.
    // Files, handles and "not ready".
    {300, 304, kHealthy},
    {400, 402, kHealthy},
    {500, 500, kHealthy},
    {600, 600, kHealthy},
    // Launches.
    {700, 700, kDead},  // Illegal address.
    {701, 701, kHealthy},
    {702, 702, kDead},  // Timed out.
    {703, 705, kHealthy},
    {708, 709, kHealthy},
    {710, 710, {Aftermath::kDead, pb::DEVICE_ASSERT}},
    {711, 713, kHealthy},
    {714, 719, kDead},  // Stack, instruction, alignment, address space, counter, launch failure.
    {720, 720, kHealthy},
    {721, 721, kDead},  // Tensor memory leaked.
    // The system and MPS.
    {800, 809, kHealthy},
    {810, 810, kDead},  // The MPS server ended this client.
    {811, 812, kHealthy},
    // Graphs and resources.
    {900, 910, kHealthy},
    {911, 911, kDead},  // An external device failed.
    {912, 916, kHealthy},
    {919, 919, kHealthy},  // The GPU fabric is not ready.
    {999, 999, kUnsure},
};

}  // namespace

ErrorClass ClassifyCudaError(int code) {
  for (const auto& row : kErrors) {
    if (row.first <= code && code <= row.last) return row.meaning;
  }
  return kUnsure;
}

}  // namespace relight
