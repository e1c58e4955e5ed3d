// The closer looks that a failure can call for: a diagnostic rerun, and the doctor.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/fault.pb.h"
#include "recovery/overlay/scratch_folder.h"
#include "recovery/process/helper.h"
#include "recovery/process/launch.h"
#include "recovery/supervisor/run_context.h"

namespace relight {

// Each call waits for a helper process, and ends early at a stop request.
class Diagnostics {
 public:
  Diagnostics(Surroundings& around, const Invocation& invocation, const RunContext& run);

  // Makes `launch` a diagnostic rerun. Under --diagnose, it changes none of the user's files.
  absl::Status PrepareRerun(pb::FailureKind looked_for, Launch& launch);
  // Adds the kernel that the rerun recorded to `fault`. Returns what else there is to say.
  std::string ReadRerun(const std::string& log, pb::Fault& fault) const;

  bool GpuFailsCheck();
  void ShowDoctorsFindings();

 private:
  void AddMeans(pb::FailureKind looked_for, Launch& launch);
  std::optional<HelperResult> RunDoctor(const std::vector<std::string>& arguments);

  Surroundings& around_;
  const Invocation& invocation_;
  const RunContext& run_;
  std::string records_dir_;  // Kept, since the program may yet name another run directory.
  std::unique_ptr<ScratchFolder> scratch_;
};

}  // namespace relight
