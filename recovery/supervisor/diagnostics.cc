#include "recovery/supervisor/diagnostics.h"

#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "recovery/diagnosis/diagnosis.h"
#include "recovery/process/capped_log.h"
#include "recovery/storage/helper_call.h"

namespace relight {
namespace {

constexpr absl::Duration kPlanningLimit = absl::Minutes(1);
constexpr absl::Duration kDoctorLimit = absl::Minutes(3);

bool HappensInKernels(pb::FailureKind kind) {
  return kind == pb::CONTEXT_FAULT || kind == pb::DEVICE_ASSERT || kind == pb::LIBRARY_FAILURE;
}

void Show(Console& console, const HelperResult& doctor) {
  const std::string text = doctor.output + doctor.errors;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    console.Say("doctor: ", absl::StripPrefix(line, "relight: "));
  }
  if (doctor.exit.signal != 0) console.Say("the doctor ", doctor.status.message());
}

}  // namespace

absl::Status Diagnostics::PrepareRerun(pb::FailureKind looked_for, Launch& launch) {
  if (run().is_open()) AddMeans(looked_for, launch);
  if (!run().options().diagnose()) return absl::OkStatus();
  ASSIGN_OR_RETURN(scratch_, ScratchFolder::Create("diagnose"));
  launch.overlay = Overlay{scratch_->path(), {records_dir_}};
  return absl::OkStatus();
}

void Diagnostics::AddMeans(pb::FailureKind looked_for, Launch& launch) {
  records_dir_ = run().options().dir() + "/diagnosis";
  std::vector<std::string> command = launch.argv;
  if (!launch.program.empty()) command[0] = launch.program;
  pb::HelperRequest request;
  for (const std::string& word : command) request.mutable_plan_rerun()->add_command(word);
  request.mutable_plan_rerun()->set_directory(records_dir_);
  request.mutable_plan_rerun()->set_device_assert(looked_for == pb::DEVICE_ASSERT);
  const absl::StatusOr<pb::HelperReply> reply =
      HelperCall(loop_, console_).Wait(request, kPlanningLimit, stop_);
  if (!reply.ok()) {
    console_.Say("running it once more, unwatched: ", reply.status().message());
    return;
  }
  const pb::HelperReply::Rerun& rerun = reply->rerun();
  console_.Say("running it once more ", rerun.means());
  for (const auto& [name, value] : rerun.environment()) launch.environment[name] = value;
  std::vector<std::string> wrapped(rerun.command().begin(), rerun.command().end());
  if (!wrapped.empty() && wrapped != command) {
    launch.argv = std::move(wrapped);
    launch.program.clear();
  }
}

std::string Diagnostics::ReadRerun(pb::Fault& fault) const {
  if (records_dir_.empty()) return "";
  const absl::StatusOr<Diagnosis> diagnosis =
      files_.Wait([records = records_dir_, logs = run().logs()] {
        return ReadDiagnosis(records, {CappedLog::NewestIn(logs)});
      });
  if (!diagnosis.ok()) {
    return HappensInKernels(fault.kind()) ? std::string(diagnosis.status().message()) : "";
  }
  fault.set_kernel(diagnosis->kernel);
  fault.set_source_location(diagnosis->source_location);
  return diagnosis->detail;
}

bool Diagnostics::GpuFailsCheck() {
  const std::optional<HelperResult> doctor = RunDoctor({"--gpu-only"});
  if (!doctor || doctor->status.ok()) return false;
  Show(console_, *doctor);
  return true;
}

void Diagnostics::ShowDoctorsFindings() {
  std::vector<std::string> arguments = {"--brief"};
  if (run().is_open()) arguments.insert(arguments.end(), {"--dir", run().options().dir()});
  arguments.emplace_back("--");
  for (std::string& word : invocation_.Runnable()) arguments.push_back(std::move(word));
  if (const std::optional<HelperResult> doctor = RunDoctor(arguments)) Show(console_, *doctor);
}

void Diagnostics::ShowReproducer() {
  pb::Options options = run().options();
  if (runs_.count() > 1) {  // Each run must find its own place again.
    const pb::Options given =
        ResolveOptions(invocation_.settings, invocation_.working_dir).value_or(pb::Options());
    options.set_dir(given.dir());
    options.set_mirror(given.mirror());
  }
  const absl::StatusOr<std::string> command =
      files_.Wait([invocation = invocation_, options, home = run().home()] {
        return invocation.WriteReproducer(options, home);
      });
  if (command.ok()) console_.Say("to reproduce it: ", *command);
}

std::optional<HelperResult> Diagnostics::RunDoctor(const std::vector<std::string>& arguments) {
  if (stop_.requested()) return std::nullopt;
  HelperJob job;
  job.argv = {"relight", "doctor"};
  job.argv.insert(job.argv.end(), arguments.begin(), arguments.end());
  job.time_limit = kDoctorLimit;
  std::optional<HelperResult> result;
  const auto helper =
      Helper::Start(loop_, job, [&](HelperResult given) { result = std::move(given); });
  if (!helper.ok()) {
    console_.Say("cannot run the doctor: ", helper.status().message());
    return std::nullopt;
  }
  stop_.Await([&] { return result || stop_.requested(); });
  return result;
}

}  // namespace relight
