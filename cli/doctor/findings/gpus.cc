// Whether there is a GPU, whether it works, and what NVML knows against it.
#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/message.h"
#include "cli/doctor/findings/checks.h"

namespace relight::doctor {
namespace {

constexpr char kResetOrMove[] =
    "Reset the GPU (`nvidia-smi --gpu-reset`, as root) or reboot; on a rented machine, move to "
    "another.";
constexpr char kGetAGpu[] =
    "To use one, move to a machine with an NVIDIA GPU. On Colab: Runtime > Change runtime type.";
constexpr char kWaitOrChoose[] =
    "Wait for the processes that `nvidia-smi` lists, or choose another GPU with "
    "CUDA_VISIBLE_DEVICES.";
constexpr char kUpdateDriver[] = "The driver is too old for Relight. Update it.";
constexpr size_t kMaxProcessesShown = 8;

// Errors of cuInit that lie in the installation, not in the GPU.
const char* FixForDriverError(std::string_view error) {
  constexpr std::pair<const char*, const char*> kFixes[] = {
      {"(34)",
       "That libcuda.so.1 is the toolkit's stub. Take its `stubs` folder off "
       "LD_LIBRARY_PATH."},
      {"(802)", "Start nvidia-fabricmanager, in the same version as the driver."},
      {"(803)",
       "The driver's library and kernel module differ. Reboot if the driver was just "
       "updated, and take any `compat` folder off LD_LIBRARY_PATH."},
      {"(804)",
       "This GPU cannot use the cuda-compat package. Take its `compat` folder off "
       "LD_LIBRARY_PATH, or update the driver."},
      {"(805)", "Start the MPS daemon, or unset CUDA_MPS_PIPE_DIRECTORY."},
      {"(101)", "Name each GPU only once in CUDA_VISIBLE_DEVICES."},
  };
  for (const auto& [code, fix] : kFixes) {
    if (absl::StrContains(error, code)) return fix;
  }
  return nullptr;
}

void ExplainAbsence(const Driver& driver, Finding::Severity severity, Report& report) {
  const Check gpu(report, kGpuCheck);
  if (!driver.installed()) {
    gpu.Add(severity, "No GPU can be used: there is no NVIDIA driver (libcuda.so.1).",
            driver.card_on_bus() ? "The machine has an NVIDIA card. Install its driver; in a "
                                   "container, start it with `--gpus all`."
                                 : kGetAGpu);
  } else if (const char* fix = FixForDriverError(driver.error())) {
    Check(report, "driver").Problem(absl::StrCat("No GPU can be used: ", driver.error(), "."), fix);
  } else if (!driver.error().empty() && !absl::StrContains(driver.error(), "(100)")) {
    gpu.Problem(absl::StrCat("No GPU can be used: ", driver.error(), "."), kResetOrMove);
  } else if (driver.has_mask()) {
    gpu.Add(severity,
            absl::StrCat("No GPU is visible, and CUDA_VISIBLE_DEVICES is '", driver.mask(), "'."),
            "Unset it, or set it to an index that `nvidia-smi -L` lists.");
  } else {
    gpu.Add(severity, "No GPU: the NVIDIA driver is installed, but finds none.",
            driver.card_on_bus() ? kResetOrMove : kGetAGpu);
  }
}

const char* FixForRunError(std::string_view error) {
  constexpr std::pair<const char*, const char*> kFixes[] = {
      {"CUDA error 209",
       "Relight has no kernels for this GPU. Use one from sm_60 on; CUDA_VISIBLE_DEVICES chooses "
       "among several."},
      {"needs an NVIDIA driver", kUpdateDriver},
      {"CUDA error 200", kUpdateDriver},
      {"CUDA error 218", kUpdateDriver},
      {"CUDA error 222", kUpdateDriver},
      {"CUDA error 221",
       "The driver's PTX compiler, libnvidia-ptxjitcompiler.so, is missing. Install the whole "
       "driver."},
      {"host memory",
       "Relight needs the GPU to write to pinned host memory. Check `ulimit -l` and the IOMMU's "
       "settings, or move to another machine."},
  };
  for (const auto& [part, fix] : kFixes) {
    if (absl::StrContains(error, part)) return fix;
  }
  return kResetOrMove;
}

void EvaluateRunTrial(const Trial& trial, const Check& relight) {
  if (trial.result() == Trial::BUSY) {
    relight.Warning(
        absl::StrCat("There is no room for a Run on ", trial.subject(), ": ", trial.detail(), "."),
        kWaitOrChoose);
  } else if (trial.result() == Trial::FAILED) {
    relight.Problem(
        absl::StrCat("No Run can start on ", trial.subject(), ": ", trial.detail(), "."),
        FixForRunError(trial.detail()));
  }
}

void EvaluateKernelTrial(const Trial& trial, const Check& gpu) {
  if (trial.result() == Trial::PASSED) {
    gpu.Ok(trial.subject() + " works.");
  } else if (trial.result() == Trial::BUSY) {
    gpu.Warning(absl::StrCat(trial.subject(), " could not be tried: ", trial.detail(), "."),
                kWaitOrChoose);
  } else {
    gpu.Problem(absl::StrCat(trial.subject(), " failed to run a kernel: ", trial.detail(), "."),
                kResetOrMove);
  }
}

void EvaluateEcc(const Monitor::Card& card, const std::string& name, const Check& ecc) {
  if (card.remap_failed()) {
    ecc.Problem(name + " has bad memory that it could not remap.",
                "The card must be replaced. Move to another GPU.");
  } else if (card.retirement_pending()) {
    ecc.Problem(name + " has bad memory pages, which stay in use until it is reset.", kResetOrMove);
  } else if (card.uncorrected_errors() > 0) {
    ecc.Warning(absl::StrCat(name, " has had uncorrectable ECC errors since its last reset: ",
                             card.uncorrected_errors(), "."),
                kResetOrMove);
  } else if (card.remap_pending()) {
    ecc.Warning(name + " waits for a reset to remap bad memory.", kResetOrMove);
  } else if (card.has_uncorrected_errors()) {
    ecc.Ok(name + " has had no uncorrectable ECC error since its last reset.");
  } else {
    ecc.Note(name + " does not report ECC errors.");
  }
}

void EvaluateUse(const Monitor::Card& card, const std::string& name, const Check& memory) {
  if (card.total_bytes() == 0) return;
  std::vector<std::string> users;
  for (const Monitor::Process& process : card.processes()) {
    if (users.size() == kMaxProcessesShown) {
      users.push_back(absl::StrCat(card.processes_size() - users.size(), " more"));
      break;
    }
    users.push_back(absl::StrCat("pid ", process.pid()));
    if (process.bytes() > 0)
      absl::StrAppend(&users.back(), " (", FormatBytes(process.bytes()), ")");
  }
  const std::string summary = absl::StrCat(
      name, " has ", FormatBytes(card.free_bytes()), " free of ", FormatBytes(card.total_bytes()),
      users.empty() ? "" : "; it is in use by ", absl::StrJoin(users, ", "), ".");
  // A container is not shown the processes outside it.
  if (card.free_bytes() < card.total_bytes() / 4 * 3) {
    memory.Warning(summary,
                   "If your job needs that memory, end the processes that hold it (a notebook's "
                   "kernel, an earlier run) or choose another GPU with CUDA_VISIBLE_DEVICES.");
  } else if (users.empty()) {
    memory.Ok(summary);
  } else {
    memory.Note(summary);
  }
}

}  // namespace

void EvaluateGpus(const Facts& facts, Finding::Severity of_having_none, Report& report) {
  const Check gpu(report, kGpuCheck);
  for (const Unfinished& unfinished : facts.unfinished()) {
    if (unfinished.probe() != "gpu") continue;
    return gpu.Problem(absl::StrCat("The process that opened the driver ", unfinished.how(), "."),
                       kResetOrMove);
  }
  if (facts.gpus().empty()) return ExplainAbsence(facts.driver(), of_having_none, report);

  const std::string& release = facts.monitor().driver_release();
  Check(report, "driver")
      .Ok(absl::StrCat(release.empty() ? "The driver" : "Driver ", release, " supports CUDA ",
                       CudaName(facts.driver().cuda_version()), "."));
  for (const Trial& trial : facts.trials()) {
    if (trial.kind() == Trial::KERNEL) EvaluateKernelTrial(trial, gpu);
    if (trial.kind() == Trial::RUN) EvaluateRunTrial(trial, Check(report, "relight"));
  }
}

void EvaluateMonitor(const Facts& facts, Report& report) {
  const Monitor& monitor = facts.monitor();
  if (absl::StrContains(monitor.error(), "(18)")) {
    Check(report, "driver")
        .Warning("The driver's libraries and its kernel module are of different versions.",
                 "The driver was updated while it ran. Reboot.");
  } else if (!monitor.error().empty() && !facts.gpus().empty()) {
    Check(report, kEccCheck)
        .Note(
            absl::StrCat("ECC errors and memory are unknown without NVML: ", monitor.error(), "."),
            "In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES.");
  }

  for (const Monitor::Card& card : monitor.cards()) {
    // It may be someone else's, and it cannot say its UUID.
    if (absl::StrContains(card.error(), "(15)")) {
      Check(report, kGpuCheck)
          .Warning(absl::StrCat("GPU ", card.index(), " of nvidia-smi has fallen off the bus."),
                   "Reboot, or move to another machine.");
    }
    const auto gpu = std::find_if(facts.gpus().begin(), facts.gpus().end(),
                                  [&](const Gpu& one) { return one.uuid() == card.uuid(); });
    if (gpu == facts.gpus().end()) continue;
    const std::string name = absl::StrCat("GPU ", gpu->index());
    EvaluateEcc(card, name, Check(report, kEccCheck));
    EvaluateUse(card, name, Check(report, "memory"));
  }
}

}  // namespace relight::doctor
