// What the first launch had, which every later one must have too: its code, inputs and seed.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "recovery/launch/inherited_input.h"
#include "recovery/launch/run_seed.h"
#include "recovery/launch/started_code.h"
#include "recovery/supervisor/invocation.h"
#include "recovery/supervisor/surroundings.h"

namespace relight {

class FirstLaunch {
 public:
  FirstLaunch(Surroundings& around, const Invocation& invocation);

  // Each fails if the launch would differ from the first, and otherwise gives it its inputs.
  absl::Status PrepareRestart(Launch& launch);
  absl::Status PrepareStandby(Launch& launch);
  absl::Status CheckInputs();

  // Looks, ever more seldom, at what the worker's wrappers have started, until a process trains.
  void FollowProcesses(std::function<pid_t()> main_pid);
  // For a process that is about to train, and so has loaded its code and read its settings.
  absl::Status Admit(pid_t pid, bool is_standby);
  // After Ctrl-Z.
  void NoteContinued();

  StartedCode& code() { return code_; }
  RunSeed& seed() { return seed_; }

 private:
  absl::Status Prepare(Launch& launch, bool beside);
  void LookAtProcessesAfter(absl::Duration wait);

  Surroundings& around_;
  StartedCode code_;
  std::vector<std::unique_ptr<InheritedInput>> inputs_;
  RunSeed seed_;
  bool restarted_ = false;
  bool admitted_ = false;
  std::function<pid_t()> main_pid_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
