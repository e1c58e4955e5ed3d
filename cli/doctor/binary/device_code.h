// Which GPUs the kernels in a program or library were compiled for.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "cli/doctor/facts.pb.h"

namespace relight::doctor {

// Reads the fat binaries that nvcc puts in an ELF file. No units means no kernels. Reads only
// headers, so a large library is quick. DataLoss if it is damaged. For a probe: a file that shrinks
// meanwhile ends the process with SIGBUS.
absl::StatusOr<DeviceCode> ReadDeviceCode(const std::string& path);

}  // namespace relight::doctor
