#include "recovery/launch/first_launch.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "checkpoint/format/record.h"
#include "proto/channel/channel.h"
#include "recovery/launch/launchers.h"
#include "recovery/launch/trainer_hook.h"

namespace relight {
namespace {

constexpr absl::Duration kFirstLook = absl::Milliseconds(30);

std::optional<uint32_t> GivenSeed(const std::vector<std::string>& command) {
  const char* text = std::getenv(kSeedVariable);
  if (uint32_t seed = 0; text != nullptr && absl::SimpleAtoi(text, &seed)) return seed;
  // Each rank then has its own supervisor, and none can start its rank again to agree on a seed.
  if (!RunsInsideRank(command)) return std::nullopt;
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
  if (job.empty()) return std::nullopt;  // MPICH names no job, and runs must not share a seed.
  return Crc32c(job) >> 1;
}

}  // namespace

FirstLaunch::FirstLaunch(EventLoop& loop, FileThread& files, const Invocation& invocation)
    : loop_(loop),
      files_(files),
      invocation_(invocation),
      code_(std::make_shared<StartedCode>(invocation.Runnable(), invocation.working_dir)),
      seed_(std::make_shared<RunSeed>(invocation.command, invocation.working_dir,
                                      GivenSeed(invocation.command))),
      inputs_(InheritedInput::AllOf(loop, invocation.command)) {}

void FirstLaunch::Prepare(Launch launch, Purpose purpose, const pb::Options& options,
                          std::function<void(absl::StatusOr<Launch>)> done) {
  restarted_ |= purpose == kRestart;
  // The restarts of any other script draw anew.
  ConfigureTrainerHook(invocation_, options, /*seeds=*/purpose == kFirst || is_unedited_, launch);
  std::vector<std::function<absl::Status()>> checks;
  if (purpose != kFirst) {
    checks.emplace_back([code = code_] { return code->CheckFiles(); });
    for (const auto& input : inputs_) checks.push_back(input->FileCheck());
  }
  auto read_files = [launch = std::move(launch), checks, code = code_, seed = seed_,
                     options]() mutable -> absl::StatusOr<Launch> {
    for (const auto& check : checks) RETURN_IF_ERROR(check());
    launch.program = code->Substitute().value_or(launch.program);
    launch.environment[kSeedVariable] =
        absl::StrCat(seed->ForLaunch(options.dir(), options.fresh()));
    return launch;
  };
  files_.Call(std::move(read_files),
              [this, purpose, done = std::move(done)](absl::StatusOr<Launch> ready) {
                for (const auto& input : inputs_) {
                  if (purpose == kFirst || !ready.ok()) break;
                  if (auto given = input->GiveAgain(*ready, purpose == kStandby); !given.ok())
                    ready = given;
                }
                done(std::move(ready));
              });
}

absl::Status FirstLaunch::CheckInputs() {
  for (const auto& input : inputs_) RETURN_IF_ERROR(input->CheckUnspent());
  return absl::OkStatus();
}

void FirstLaunch::FollowProcesses(std::function<pid_t()> main_pid) {
  main_pid_ = std::move(main_pid);
  if (!admitted_) LookAtProcessesAfter(kFirstLook);
}

void FirstLaunch::NoteTree() {
  files_.Post([code = code_, pid = main_pid_()] { code->NoteTree(pid); });
}

void FirstLaunch::LookAtProcessesAfter(absl::Duration wait) {
  next_look_ = loop_.After(wait, [this, wait] {
    NoteTree();
    LookAtProcessesAfter(2 * wait);
  });
}

void FirstLaunch::Admit(pid_t pid, bool is_standby, const Done& done) {
  if (!std::exchange(admitted_, true)) {
    NoteTree();
    next_look_ = {};
    for (const auto& input : inputs_) input->LeaveTerminal();
  }
  const auto check = [code = code_, pid, is_later = restarted_ || is_standby] {
    // A file may have changed between the launch and the moment when it was read.
    if (is_later) RETURN_IF_ERROR(code->CheckFiles());
    return code->CheckProcess(pid);
  };
  files_.Call(check, done);
}

void FirstLaunch::NoteSourceFile(const std::string& path) {
  files_.Post([code = code_, path] { code->NoteFile(path); });
}

void FirstLaunch::FindSeed(const pb::Options& options, bool is_unedited,
                           std::function<void(absl::StatusOr<uint32_t>)> done) {
  is_unedited_ |= is_unedited;
  const auto find = [seed = seed_, options, is_unedited]() -> absl::StatusOr<uint32_t> {
    // Such a script is not started a second time only to give its new run another seed.
    if (is_unedited) return seed->ForLaunch(options.dir(), options.fresh());
    return seed->ForDirectory(options.dir(), options.fresh());
  };
  files_.Call(find, std::move(done));
}

void FirstLaunch::AdoptSeed(uint32_t seed, const std::string& dir) {
  files_.Post([run_seed = seed_, seed, dir] { run_seed->Adopt(seed, dir); });
}

void FirstLaunch::NoteContinued() {
  for (const auto& input : inputs_) input->DistrustTerminal();
}

}  // namespace relight
