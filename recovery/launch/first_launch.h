// What the first launch had, which every later one must have too: its code, inputs and seed.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "recovery/launch/inherited_input.h"
#include "recovery/launch/invocation.h"
#include "recovery/launch/run_seed.h"
#include "recovery/launch/started_code.h"
#include "recovery/loop/file_thread.h"
#include "recovery/loop/steps.h"

namespace relight {

// For the loop's thread. The code and the seed are touched only by jobs of `files`.
class FirstLaunch {
 public:
  enum Purpose { kFirst, kRestart, kStandby };

  // Reads the command's code before it returns.
  FirstLaunch(EventLoop& loop, FileThread& files, const Invocation& invocation);

  // Gives `launch` its program, seed and inputs, or fails if it would differ from the first.
  void Prepare(Launch launch, Purpose purpose, const pb::Options& options,
               std::function<void(absl::StatusOr<Launch>)> done);
  absl::Status CheckInputs();

  // Looks, ever more seldom, at what the worker's wrappers have started, until a process trains.
  void FollowProcesses(std::function<pid_t()> main_pid);
  // For a process that is about to train, and so has loaded its code and read its settings.
  void Admit(pid_t pid, bool is_standby, const Done& done);
  void NoteSourceFile(const std::string& path);
  // After Ctrl-Z.
  void NoteContinued();

  // As in RunSeed.
  void FindSeed(const pb::Options& options, bool is_unedited,
                std::function<void(absl::StatusOr<uint32_t>)> done);
  void AdoptSeed(uint32_t seed, const std::string& dir);

 private:
  void NoteTree();
  void LookAtProcessesAfter(absl::Duration wait);

  EventLoop& loop_;
  FileThread& files_;
  const Invocation& invocation_;
  const std::shared_ptr<StartedCode> code_;
  const std::shared_ptr<RunSeed> seed_;
  std::vector<std::unique_ptr<InheritedInput>> inputs_;
  bool restarted_ = false;
  bool admitted_ = false;
  bool is_unedited_ = false;
  std::function<pid_t()> main_pid_;
  EventLoop::Watch next_look_;
};

}  // namespace relight
