#include "recovery/supervisor/first_launch.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/format/record.h"
#include "proto/channel/channel.h"
#include "recovery/supervisor/other_machines.h"

namespace relight {
namespace {

constexpr absl::Duration kFirstLook = absl::Milliseconds(30);

std::optional<uint32_t> GivenSeed() {
  const char* text = std::getenv(kSeedVariable);
  if (uint32_t seed = 0; text != nullptr && absl::SimpleAtoi(text, &seed)) return seed;
  // Each rank then has its own supervisor, and none can start its rank again to agree on a seed.
  if (!RunsInsideRank()) return std::nullopt;
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  std::string job = absl::StrCat(variable("TORCHELASTIC_RUN_ID"), variable("PMIX_NAMESPACE"),
                                 variable("SLURM_JOB_ID"));
  // On one machine, torchrun's folder is new for each job.
  if (const std::string_view file = variable("TORCHELASTIC_ERROR_FILE");
      variable("WORLD_SIZE") == variable("LOCAL_WORLD_SIZE")) {
    job += file.substr(0, file.rfind("/attempt_"));
  }
  return Crc32c(job) >> 1;
}

}  // namespace

FirstLaunch::FirstLaunch(Surroundings& around, const Invocation& invocation)
    : around_(around),
      code_(invocation.Runnable(), invocation.working_dir),
      inputs_(InheritedInput::AllOf(around.loop, invocation.command)),
      seed_(invocation.command, invocation.working_dir, GivenSeed()) {}

absl::Status FirstLaunch::PrepareRestart(Launch& launch) {
  restarted_ = true;
  return Prepare(launch, /*beside=*/false);
}

absl::Status FirstLaunch::PrepareStandby(Launch& launch) {
  return Prepare(launch, /*beside=*/true);
}

absl::Status FirstLaunch::Prepare(Launch& launch, bool beside) {
  RETURN_IF_ERROR(code_.CheckFiles());
  for (const auto& input : inputs_) RETURN_IF_ERROR(input->GiveAgain(launch, beside));
  return absl::OkStatus();
}

absl::Status FirstLaunch::CheckInputs() {
  for (const auto& input : inputs_) RETURN_IF_ERROR(input->CheckUnspent());
  return absl::OkStatus();
}

void FirstLaunch::FollowProcesses(std::function<pid_t()> main_pid) {
  main_pid_ = std::move(main_pid);
  if (!admitted_) LookAtProcessesAfter(kFirstLook);
}

void FirstLaunch::LookAtProcessesAfter(absl::Duration wait) {
  next_look_ = around_.loop.After(wait, [this, wait] {
    code_.NoteTree(main_pid_());
    LookAtProcessesAfter(2 * wait);
  });
}

absl::Status FirstLaunch::Admit(pid_t pid, bool is_standby) {
  if (!std::exchange(admitted_, true)) {
    code_.NoteTree(main_pid_());
    next_look_ = {};
    for (const auto& input : inputs_) input->LeaveTerminal();
  }
  // A file may have changed between the launch and the moment when it was read.
  if (restarted_ || is_standby) RETURN_IF_ERROR(code_.CheckFiles());
  return code_.CheckProcess(pid);
}

void FirstLaunch::NoteContinued() {
  for (const auto& input : inputs_) input->DistrustTerminal();
}

}  // namespace relight
