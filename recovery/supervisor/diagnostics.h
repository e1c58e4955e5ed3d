// The closer looks that a failure can call for: a diagnostic rerun, and the doctor.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "proto/fault.pb.h"
#include "recovery/overlay/scratch_folder.h"
#include "recovery/process/helper.h"
#include "recovery/process/launch.h"
#include "recovery/supervisor/program_runs.h"

namespace relight {

// Each call runs the loop. The wait for a helper process ends early at a stop request.
class Diagnostics {
 public:
  Diagnostics(EventLoop& loop, Console& console, FileThread& files, StopRequest& stop,
              const Invocation& invocation, const ProgramRuns& runs)
      : loop_(loop),
        console_(console),
        files_(files),
        stop_(stop),
        invocation_(invocation),
        runs_(runs) {}

  // Makes `launch` a diagnostic rerun. Under --diagnose, it changes none of the user's files.
  absl::Status PrepareRerun(pb::FailureKind looked_for, Launch& launch);
  // Adds the kernel that the rerun recorded to `fault`. Returns what else there is to say.
  std::string ReadRerun(pb::Fault& fault) const;

  bool GpuFailsCheck();
  void ShowDoctorsFindings();
  // Says how to run once more from the saved state.
  void ShowReproducer();

 private:
  const RunContext& run() const { return runs_.current().context; }
  void AddMeans(pb::FailureKind looked_for, Launch& launch);
  std::optional<HelperResult> RunDoctor(const std::vector<std::string>& arguments);

  EventLoop& loop_;
  Console& console_;
  FileThread& files_;
  StopRequest& stop_;
  const Invocation& invocation_;
  const ProgramRuns& runs_;
  std::string records_dir_;  // Kept, since the program may yet name another run directory.
  std::unique_ptr<ScratchFolder> scratch_;
};

}  // namespace relight
