#include "checkpoint/directory/run_record.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/advice.h"
#include "base/error.h"
#include "checkpoint/format/record.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/history.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"

namespace relight {
namespace {

bool Holds(FileSystem& fs, const std::string& dir, const pb::RunRecord& run) {
  const auto record = ReadRunRecord(fs, dir).value_or(std::nullopt);
  if (record) return record->run_id() == run.run_id();
  return ReadHistory(fs, dir, "").value_or(pb::History()).run_id() == run.run_id();
}

// Whether `command` has the run's own directory, or what stands for it on a new machine.
bool HasRunsDirectory(FileSystem& fs, const pb::RunRecord& command, const pb::RunRecord& run) {
  if (command.dir() == run.dir() || Holds(fs, command.dir(), run)) return true;
  return command.name() == run.name() &&
         (command.working_dir() == run.working_dir() || !Holds(fs, run.dir(), run));
}

absl::Status CheckMirrorIsOurs(FileSystem& fs, const pb::Options& options,
                               const pb::RunRecord& command, const pb::RunRecord& run) {
  const bool same_command = command.origin().program() == run.origin().program() &&
                            absl::c_equal(command.origin().arguments(), run.origin().arguments());
  if (HasRunsDirectory(fs, command, run) ||
      (!options.fresh() && (same_command || options.allow_changes()))) {
    return absl::OkStatus();
  }
  return MismatchError(
      absl::StrCat("the mirror ", options.mirror(), " belongs to the run in ", run.dir(),
                   same_command ? "" : ", which has other arguments or another program",
                   ". Give this run a mirror of its own",
                   options.fresh() ? "."
                                   : absl::StrCat(" or, if it is that very run, continue it with ",
                                                  OptionAdvice("allow-changes"), ".")));
}

}  // namespace

pb::RunRecord DescribeCommand(const pb::Options& options, const std::string& working_dir,
                              const pb::Origin& origin) {
  pb::RunRecord record;
  *record.mutable_origin() = origin;
  record.set_dir(options.dir());
  record.set_working_dir(working_dir);
  record.set_name(std::string(absl::StripPrefix(options.dir(), working_dir + "/")));
  return record;
}

absl::StatusOr<Admitted> Admit(FileSystem& fs, const pb::Options& options,
                               const pb::RunRecord& command) {
  std::optional<pb::RunRecord> mirrored;
  // What to do about a mirror that is out of reach, LoadHistory and SetAside decide.
  if (!options.mirror().empty() &&
      CheckMirror(fs, options.dir(), options.mirror(), /*starting=*/true).ok()) {
    ASSIGN_OR_RETURN(mirrored, ReadRunRecord(fs, options.mirror()));
  }
  if (mirrored) RETURN_IF_ERROR(CheckMirrorIsOurs(fs, options, command, *mirrored));

  Admitted admitted;
  if (options.fresh()) return admitted;
  ASSIGN_OR_RETURN(admitted.history, LoadHistory(fs, options.dir(), options.mirror()));
  for (const std::string_view subdir : {kCheckpointsSubdir, kFrozenSubdir}) {
    Sweep(fs, options.dir(), subdir).IgnoreError();
  }
  ASSIGN_OR_RETURN(const std::optional<pb::RunRecord> local, ReadRunRecord(fs, options.dir()));
  // Another machine may have ended the run since.
  for (const auto& record : {local, std::as_const(mirrored)}) {
    if (!record || record->run_id() != admitted.history.run_id()) continue;
    if (admitted.earlier.run_id().empty() || Newer(record->ended(), admitted.earlier.ended())) {
      admitted.earlier = *record;
    }
  }
  return admitted;
}

}  // namespace relight
