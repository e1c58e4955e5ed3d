#include "recovery/storage/helper_main.h"

#include <csignal>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "base/error.h"
#include "base/exit_code.h"
#include "base/message.h"
#include "base/status_macros.h"
#include "checkpoint/directory/lock_holder.h"
#include "checkpoint/directory/places.h"
#include "checkpoint/directory/run_directory.h"
#include "checkpoint/directory/unedited_runs.h"
#include "checkpoint/mirror/pace.h"
#include "checkpoint/mirror/replaced_runs.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/survey.h"
#include "proto/helper/helper.pb.h"
#include "recovery/diagnosis/diagnosis.h"
#include "recovery/process/helper.h"
#include "recovery/scripts/backups.h"
#include "recovery/scripts/bring_back.h"
#include "recovery/scripts/records.h"
#include "recovery/scripts/send.h"

namespace relight {
namespace {

constexpr int kMaxKeptSteps = 100;  // With --keep-every, each event would be longer than the last.
// A script's file has stopped changing once it is this old, or the command has ended.
constexpr absl::Duration kSettleTime = absl::Seconds(10);

void ListKeptSteps(const pb::SaveJob& job, pb::HelperReply& reply) {
  const auto named = NameFolders(RealFileSystem(), job.options().dir(), kCheckpointsSubdir);
  if (!named.ok()) return;
  std::set<int64_t> steps;
  for (const Folder& folder : *named) {
    if (folder.stage == Folder::kPublished && !IsAbandoned(job.history(), *folder.id)) {
      steps.insert(steps.end(), folder.id->step());
    }
    if (steps.size() > kMaxKeptSteps) steps.erase(steps.begin());
  }
  reply.mutable_kept_steps()->Add(steps.begin(), steps.end());
}

absl::Status PrepareToFollow(const pb::HelperRequest::Prepare& request,
                             pb::HelperReply::Prepared& prepared) {
  FileSystem& fs = RealFileSystem();
  const pb::Options& options = request.options();
  if (request.load_history()) {
    ASSIGN_OR_RETURN(*prepared.mutable_history(), ReadHistory(fs, options.dir(), options.mirror()));
  }
  // The first machine may be setting the old state aside, and reports what is wrong with it.
  prepared.set_has_state(!options.fresh() &&
                         HasState(fs, options.dir(), options.mirror()).value_or(true));
  return absl::OkStatus();
}

// Names a run that has no name, but joins none that exists.
absl::Status FindHistory(const pb::Options& options, pb::History& history) {
  ASSIGN_OR_RETURN(history, ReadHistory(RealFileSystem(), options.dir(), options.mirror()));
  if (!history.run_id().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(history, LoadHistory(RealFileSystem(), options.dir(), options.mirror()));
  return absl::OkStatus();
}

absl::Status Prepare(const pb::HelperRequest::Prepare& request, pb::HelperReply& reply) {
  FileSystem& fs = RealFileSystem();
  pb::Options options = request.options();
  pb::HelperReply::Prepared& prepared = *reply.mutable_prepared();
  if (request.read_only()) return PrepareToFollow(request, prepared);
  if (!request.unedited().empty() && MustStartOver(fs, options, request.unedited())) {
    options.set_fresh(true);
    prepared.set_starts_over(true);
  }
  if (options.fresh()) {
    ASSIGN_OR_RETURN(const bool any, HasCheckpoints(fs, options.dir(), options.mirror()));
    prepared.set_has_checkpoints(any);
  } else {
    ASSIGN_OR_RETURN(const bool has_state, HasState(fs, options.dir(), options.mirror()));
    prepared.set_has_state(has_state);
  }
  if (!request.has_command()) {
    if (options.fresh() || !request.load_history()) return absl::OkStatus();
    return FindHistory(options, *prepared.mutable_history());
  }

  const pb::History own = ReadHistory(fs, options.dir(), "").value_or(pb::History());
  RunDirectory directory(fs, options);
  ASSIGN_OR_RETURN(RunDirectory::Admission admission, directory.Admit(request.command()));
  *prepared.mutable_history() = directory.history();
  if (options.fresh()) return absl::OkStatus();
  *prepared.mutable_earlier() = std::move(admission.earlier);
  for (const std::string& warning : admission.warnings) reply.add_notes(warning);
  if (options.checkpoints().empty() || options.mirror().empty()) return absl::OkStatus();
  if (Replaces(directory.history(), own.run_id()))
    RETURN_IF_ERROR(DisownWrittenScriptCheckpoints(options.dir()));
  ASSIGN_OR_RETURN(const auto report, BringBackScriptCheckpoints(fs, options, directory.history()));
  for (const std::string& note : report.notes) reply.add_notes(note);
  for (const std::string& path : report.copied) {
    reply.add_notes(absl::StrCat("brought ", path, " back from ", options.mirror()));
  }
  return absl::OkStatus();
}

absl::Status FindUnfinished(const pb::HelperRequest::Prepare& request, pb::HelperReply& reply) {
  const RunDirectory directory(RealFileSystem(), request.options());
  ASSIGN_OR_RETURN(*reply.mutable_unfinished(),
                   directory.FindUnfinishedElsewhere(request.command()));
  return absl::OkStatus();
}

pb::Place FindPlaceAndState(const pb::PlaceRequest& request) {
  pb::Place place = FindPlace(RealFileSystem(), request, absl::Now());
  const pb::Options options = Placed(request.options(), place);
  // What is wrong with it is reported when the run is opened.
  place.set_has_state(!options.fresh() &&
                      HasState(RealFileSystem(), options.dir(), options.mirror()).value_or(true));
  return place;
}

// A script's copies name no run, so the mirror's record must say whose they are. With that, an old
// run that cannot be moved does not keep them out.
absl::Status CheckScriptMaySend(const pb::HelperRequest::Mirror& request,
                                const absl::Status& pass) {
  if (ErrorKindOf(pass) == ErrorKind::kMismatched) return pass;
  const std::string& mirror = request.options().mirror();
  if (!pass.ok()) {
    const auto record = ReadRunRecord(RealFileSystem(), mirror).value_or(std::nullopt);
    return record && record->run_id() == request.history().run_id() ? absl::OkStatus() : pass;
  }
  ASSIGN_OR_RETURN(const bool replaced,
                   ScriptCopiesAreReplaced(RealFileSystem(), mirror, request.history()));
  return replaced ? absl::UnavailableError(mirror + " has no record of this run yet") : pass;
}

absl::Status Mirror(const pb::HelperRequest::Mirror& request, pb::HelperReply& reply) {
  pb::HelperReply::Mirrored& mirrored = *reply.mutable_mirrored();
  RunDirectory directory(RealFileSystem(), request.options(), request.history(), request.record());
  // For a script too: it checks the mount, and carries the run's name over.
  MirrorHints hints;
  hints.thorough = request.thorough();
  hints.paced = request.paced();
  hints.last = request.last();
  if (request.has_saved()) hints.saved = request.saved();
  const MirrorResult result = directory.UpdateMirror(hints);
  const auto pace = [&](uint64_t bytes) {
    mirrored.set_seconds_to_next_pass(
        absl::ToDoubleSeconds(TimeToNextPass(RealFileSystem(), request.options().mirror(), bytes)));
  };
  pace(result.sent_bytes);
  mirrored.set_has_newest(result.has_newest);
  for (const std::string& warning : result.warnings) reply.add_notes(warning);
  if (result.newest_mirrored) mirrored.set_step(result.newest_mirrored->step());
  mirrored.set_lag_steps(result.lag_steps);
  if (request.options().checkpoints().empty()) return result.status;

  mirrored.set_has_newest(false);
  RETURN_IF_ERROR(CheckScriptMaySend(request, result.status));
  const absl::Duration settle = request.last() ? absl::ZeroDuration() : kSettleTime;
  ASSIGN_OR_RETURN(
      const ScriptMirrorReport report,
      MirrorScriptCheckpoints(RealFileSystem(), request.options(), settle, request.paced()));
  pace(result.sent_bytes + report.sent_bytes);
  mirrored.set_files(static_cast<int64_t>(report.copied.size()));
  mirrored.set_matches(report.matches);
  mirrored.set_waiting(report.waiting);
  mirrored.set_has_newest(result.has_newest);
  RETURN_IF_ERROR(result.status);
  RETURN_IF_ERROR(report.pruned);
  if (request.last() && !request.record().has_ended()) return absl::OkStatus();  // A stop.
  ASSIGN_OR_RETURN(
      const std::string aside,
      SetReplacedScriptCopiesAside(RealFileSystem(), request.options().mirror(), request.history(),
                                   absl::Now() + TimeForMoving(request.last())));
  if (!aside.empty()) reply.add_notes("the mirror's old state is now in " + aside);
  return absl::OkStatus();
}

absl::Status FetchEarlier(const pb::HelperRequest::ScriptFile& file, pb::HelperReply& reply) {
  ASSIGN_OR_RETURN(*reply.mutable_fetched(),
                   FetchEarlierVersion(RealFileSystem(), file.options(), file.path()));
  return absl::OkStatus();
}

void PlanRerun(const pb::HelperRequest::PlanRerun& request, pb::HelperReply::Rerun& reply) {
  const DiagnosticRerun rerun =
      PlanDiagnosticRerun({request.command().begin(), request.command().end()}, request.directory(),
                          request.device_assert());
  for (const std::string& word : rerun.command) reply.add_command(word);
  reply.mutable_environment()->insert(rerun.environment.begin(), rerun.environment.end());
  reply.set_means(rerun.means);
}

// Empty for a request that writes nothing there.
std::string RunDirectoryOf(const pb::HelperRequest& request) {
  for (const pb::Options* options : {&request.save().options(), &request.prepare().options(),
                                     &request.mirror().options(), &request.back_up().options()}) {
    if (!options->dir().empty()) return options->dir();
  }
  return "";
}

}  // namespace

int ServeHelperRequest(const GpuJobs& jobs) {
  std::signal(SIGXFSZ, SIG_IGN);  // Past `ulimit -f`, a write fails with an error to report.
  const Channel channel{UniqueFd(kHelperChannelFd)};
  pb::HelperRequest request;
  std::vector<UniqueFd> descriptors;
  if (!channel.Receive(request, &descriptors).ok()) {
    Say("only `relight run` starts this subcommand");
    return kExitUsage;
  }
  const auto guard = GuardForSupervisor(RunDirectoryOf(request));
  pb::HelperReply reply;
  absl::Status status;
  if (request.has_save()) {
    *reply.mutable_saved() = jobs.save(request.save(), std::exchange(descriptors, {}));
    reply.set_error(reply.saved().error());
    for (const std::string& warning : reply.saved().warnings()) reply.add_notes(warning);
    ListKeptSteps(request.save(), reply);
  } else if (request.has_rescue()) {
    *reply.mutable_rescued() = jobs.rescue(request.rescue(), descriptors);
  } else if (request.has_prepare()) {
    status = Prepare(request.prepare(), reply);
  } else if (request.has_find_place()) {
    *reply.mutable_place() = FindPlaceAndState(request.find_place());
  } else if (request.has_find_unfinished()) {
    status = FindUnfinished(request.find_unfinished(), reply);
  } else if (request.has_mirror()) {
    status = Mirror(request.mirror(), reply);
  } else if (request.has_fetch_earlier()) {
    status = FetchEarlier(request.fetch_earlier(), reply);
  } else if (request.has_back_up()) {
    const pb::HelperRequest::ScriptFile& file = request.back_up();
    status = BackUpScriptCheckpoint(RealFileSystem(), file.options(), file.path(),
                                    file.first_of_command());
  } else {
    PlanRerun(request.plan_rerun(), *reply.mutable_rerun());
  }
  if (!status.ok()) {
    reply.set_error(std::string(status.message()));
    reply.set_error_kind(static_cast<int>(ErrorKindOf(status)));
  }
  std::vector<int> returned;
  returned.reserve(descriptors.size());
  for (const UniqueFd& descriptor : descriptors) returned.push_back(descriptor.get());
  return channel.Send(reply, returned).ok() ? 0 : 1;
}

}  // namespace relight
