#include "checkpoint/store/store.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/status_macros.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/writer.h"
#include "checkpoint/fs/files.h"
#include "checkpoint/fs/mounts.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/retention.h"
#include "checkpoint/store/safe_writes.h"
#include "checkpoint/store/survey.h"
#include "checkpoint/store/transfer.h"

namespace relight {
namespace {

// Tells a source's errors from the disk's.
class WatchedSource final : public Source {
 public:
  explicit WatchedSource(Source& source) : source_(source) {}
  absl::Status Read(int entry, uint64_t offset, absl::Span<char> into) override {
    return status_ = source_.Read(entry, offset, into);
  }
  absl::StatusOr<AlignedBuffer> Allocate(size_t bytes) override { return source_.Allocate(bytes); }
  absl::Status Await() override { return status_ = source_.Await(); }
  absl::Status Finish() override { return status_ = source_.Finish(); }
  const absl::Status& status() const { return status_; }

 private:
  Source& source_;
  absl::Status status_;
};

absl::StatusOr<std::string> Write(FileSystem& fs, const Destination& to, pb::State state,
                                  const pb::History& history, Source& source) {
  ASSIGN_OR_RETURN(Writer writer, Writer::Plan(std::move(state), history));
  WatchedSource watched(source);
  auto folder = Commit(fs, to, [&](const std::string& path) -> absl::StatusOr<std::string> {
    absl::StatusOr<std::string> manifest;
    const auto fill = [&](WritableFile& file) {
      manifest = std::move(writer).Write(watched, file);
      return manifest.status();
    };
    RETURN_IF_ERROR(WriteAndSync(fs, path, writer.tensor_file_bytes(), to.in_mirror, fill));
    return manifest;
  });
  RETURN_IF_ERROR(watched.status());
  if (!folder.ok()) return StorageError(folder.status().message());
  return folder;
}

pb::State Stamped(pb::State state, const pb::History& history) {
  if (state.run_id().empty()) state.set_run_id(history.run_id());
  state.mutable_kept();  // Whatever keeps it is on record, so retention may judge it.
  return state;
}

bool IsFullDisk(const absl::Status& status) {
  // Its status code also stands for a lack of memory or descriptors.
  return absl::StrContains(status.message(), std::strerror(ENOSPC)) ||
         absl::StrContains(status.message(), std::strerror(EDQUOT));
}

Candidate CandidateOf(const Copy& copy, bool in_mirror) {
  return {copy.id,          copy.folder.path, in_mirror, copy.problem, copy.manifest_path,
          copy.tensor_path, LeftEarly(copy)};
}

absl::StatusOr<Reader> OpenFiles(FileSystem& fs, const Candidate& candidate) {
  auto reader = Reader::Open(fs, candidate.manifest_path, candidate.tensor_path);
  std::string_view published = candidate.path;
  if (!absl::IsNotFound(reader.status()) || !absl::ConsumeSuffix(&published, kPartialEnding)) {
    return reader;
  }
  // It was listed just before its commit.
  return Reader::Open(fs, JoinPath(published, kManifestName), JoinPath(published, kTensorFileName));
}

// A run directory on a mount that has dropped looks like one without checkpoints.
absl::Status CheckReallyEmpty(FileSystem& fs, const std::string& dir, const pb::History& history) {
  absl::Status status = CheckMounted(fs, dir);
  if (status.ok() && !history.run_id().empty() && fs.MountOf(dir).is_fuse()) {
    status = fs.List(dir).status();
  }
  return status.ok() ? status : EnvironmentError(status.message());
}

}  // namespace

std::vector<Reader*> Checkpoint::readers() {
  std::vector<Reader*> all = {&reader};
  if (frozen) all.push_back(&*frozen);
  if (own_frozen) all.push_back(&*own_frozen);
  return all;
}

absl::Status Checkpoint::Verify() {
  for (Reader* each : readers()) RETURN_IF_ERROR(each->Verify());
  return absl::OkStatus();
}

Store::Store(FileSystem& fs, std::string dir, std::string mirror)
    : fs_(fs), dir_(std::move(dir)), mirror_(std::move(mirror)) {}

absl::StatusOr<std::string> Store::Save(const pb::State& state, const pb::History& history,
                                        Source& source) {
  pb::State named = Stamped(state, history);
  if (!history.run_id().empty() && named.run_id() != history.run_id()) {
    return absl::InvalidArgumentError(absl::StrCat("a state of run ", Quoted(named.run_id()),
                                                   " cannot be saved in run ",
                                                   Quoted(history.run_id())));
  }
  for (const uint64_t frozen_id : {state.frozen_id(), state.own_frozen_id()}) {
    const absl::Status frozen = frozen_id != 0 ? OpenFrozen(frozen_id).status() : absl::OkStatus();
    if (!frozen.ok()) return StorageError(frozen.message());
  }
  if (state.ranks() > 1) {
    WatchedSource watched(source);
    const absl::Status written = WritePart(fs_, dir_, named, history, watched);
    RETURN_IF_ERROR(watched.status());
    if (!written.ok()) return StorageError(written.message());
    return JoinPath(dir_, kPartsSubdir);
  }
  const Destination to{dir_, kCheckpointsSubdir, CheckpointName(state.id()), named.run_id()};
  return Write(fs_, to, std::move(named), history, source);
}

absl::StatusOr<std::string> Store::SaveWhereThereIsRoom(const pb::State& state,
                                                        const pb::History& history,
                                                        Source& source) {
  absl::StatusOr<std::string> saved = Save(state, history, source);
  // Of several ranks, only one prunes.
  while (IsFullDisk(saved.status()) && state.rank() == 0 &&
         MakeRoom(state, history).value_or(false)) {
    saved = Save(state, history, source);
  }
  if (!IsFullDisk(saved.status()) || mirror_.empty() || state.ranks() > 1) return saved;
  absl::StatusOr<std::string> mirrored = SaveToMirror(state, history, source);
  if (mirrored.ok()) return mirrored;
  return StorageError(
      absl::StrCat(saved.status().message(), "; and in the mirror: ", mirrored.status().message()));
}

absl::StatusOr<bool> Store::MakeRoom(const pb::State& state, const pb::History& history) {
  ASSIGN_OR_RETURN(const std::vector<Copy> copies, Survey(fs_, dir_, kCheckpointsSubdir));
  RETURN_IF_ERROR(CheckOwnership(copies, history));
  const auto last_whole = absl::c_find_if(copies, [&](const Copy& copy) {
    if (!copy.whole() || !Counts(copy, history) || LeftEarly(copy)) return false;
    absl::StatusOr<Checkpoint> checkpoint = Open(CandidateOf(copy, false));
    return checkpoint.ok() && checkpoint->Verify().ok();
  });
  if (last_whole == copies.end()) return false;

  pb::Options options;
  for (const auto& [every, through] : state.kept().multiples()) {
    if (through == state.id().step()) options.set_keep_every(every);
  }
  // The state that needs the room may have gone back to the sets of an older checkpoint.
  const pb::State& last = last_whole->summary->state();
  const bool has_other_sets = state.frozen_id() != last.frozen_id() ||
                              state.own_frozen_id() != last.own_frozen_id() ||
                              state.ranks() != last.ranks();
  // As few as will do go: the oldest first.
  for (int keep = static_cast<int>(copies.size()) - 1; keep > 0; --keep) {
    options.set_keep_last(keep);
    const Retention retention{options, history, last_whole->id, /*with_spares=*/false,
                              has_other_sets};
    if (keep > 1 && absl::c_count(Wanted(copies, retention), false) == 0) continue;
    RETURN_IF_ERROR(ApplyRetention(fs_, dir_, copies, retention));
    ASSIGN_OR_RETURN(const std::vector<Copy> left, Survey(fs_, dir_, kCheckpointsSubdir));
    if (left.size() < copies.size()) return true;
  }
  return false;
}

absl::StatusOr<std::string> Store::SaveToMirror(const pb::State& state, const pb::History& history,
                                                Source& source) {
  RETURN_IF_ERROR(PrepareMirror(fs_, dir_, mirror_));
  ASSIGN_OR_RETURN(const std::vector<Copy> copies, Survey(fs_, mirror_, kCheckpointsSubdir));
  RETURN_IF_ERROR(CheckOwnership(copies, history));
  RETURN_IF_ERROR(TransferFrozen(fs_, {state.frozen_id()}, dir_, mirror_).status);
  RETURN_IF_ERROR(SetStateAside(fs_, mirror_, copies, state.id(), history));
  const Destination to{mirror_, kCheckpointsSubdir, CheckpointName(state.id()), history.run_id(),
                       true};
  return Write(fs_, to, Stamped(state, history), history, source);
}

absl::StatusOr<std::optional<pb::StateId>> Store::Newest(const pb::History& history) {
  ASSIGN_OR_RETURN(const auto named, NameFolders(fs_, dir_, kCheckpointsSubdir));
  const std::optional<Copy> newest = NewestCopy(fs_, named, history);
  if (!newest) {
    RETURN_IF_ERROR(CheckReallyEmpty(fs_, dir_, history));
    return std::nullopt;
  }
  RETURN_IF_ERROR(CheckOwnership({*newest}, history));
  return newest->id;
}

absl::Status Store::Prune(const pb::Options& options, const pb::History& history) {
  ASSIGN_OR_RETURN(const auto named, NameFolders(fs_, dir_, kCheckpointsSubdir));
  const std::optional<Copy> newest = NewestCopy(fs_, named, history);
  if (!newest) return absl::OkStatus();
  const pb::StateId& saved = newest->id;
  ASSIGN_OR_RETURN(
      const std::vector<Copy> copies,
      Survey(fs_, dir_, kCheckpointsSubdir, SettledAmong(fs_, named, options, history)));
  RETURN_IF_ERROR(CheckOwnership(copies, history));
  const auto anchor = std::find_if(copies.begin(), copies.end(), [&](const Copy& copy) {
    return SameState(copy.id, saved) && Counts(copy, history);
  });
  const absl::Status opens =
      anchor == copies.end()
          ? absl::NotFoundError(CheckpointName(saved) + " is missing or abandoned")
          : Open(CandidateOf(*anchor, false)).status();
  if (!opens.ok()) return WithContext("kept every checkpoint in " + dir_, opens);
  return ApplyRetention(fs_, dir_, copies, {options, history, saved, fs_.MountOf(dir_).is_fuse()});
}

absl::StatusOr<Listing> Store::List(const pb::History& history) {
  Listing listing;
  const auto add = [&](const std::string& root, bool in_mirror) -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<Copy> copies, Survey(fs_, root, kCheckpointsSubdir));
    RETURN_IF_ERROR(CheckOwnership(copies, history));
    for (const Copy& copy : copies) {
      if (Counts(copy, history)) listing.candidates.push_back(CandidateOf(copy, in_mirror));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add(dir_, false));
  if (listing.candidates.empty()) RETURN_IF_ERROR(CheckReallyEmpty(fs_, dir_, history));
  if (mirror_.empty()) return listing;

  absl::Status& problem = listing.mirror_problem;
  problem = CheckMirror(fs_, dir_, mirror_);
  if (problem.ok()) problem = add(mirror_, true);
  if (problem.ok()) problem = CheckMirror(fs_, dir_, mirror_);  // It may have dropped meanwhile.
  if (!problem.ok() && !ConcernsOneCopy(problem)) return problem;
  std::stable_sort(listing.candidates.begin(), listing.candidates.end(),
                   [](const Candidate& a, const Candidate& b) { return Newer(a.id, b.id); });
  return listing;
}

absl::StatusOr<Checkpoint> Store::Open(const Candidate& candidate) {
  ASSIGN_OR_RETURN(Reader reader, OpenFiles(fs_, candidate));
  if (reader.state().ranks() > 1) RETURN_IF_ERROR(candidate.problem);  // A part may be missing.
  return WithFrozen(candidate, std::move(reader));
}

absl::StatusOr<Checkpoint> Store::OpenRank(const Candidate& candidate, const pb::Manifest& whole,
                                           int rank) {
  ASSIGN_OR_RETURN(OpenedPart part, OpenPart(fs_, candidate.path, whole, rank));
  return WithFrozen(candidate, std::move(part.reader));
}

absl::StatusOr<Checkpoint> Store::WithFrozen(const Candidate& candidate, Reader reader) {
  Checkpoint opened{std::move(reader), std::nullopt, std::nullopt};
  const pb::State& state = opened.reader.state();
  for (const auto& [id, set] : {std::pair(state.frozen_id(), &opened.frozen),
                                std::pair(state.own_frozen_id(), &opened.own_frozen)}) {
    if (id == 0) continue;
    // The mirror's checkpoint is tried because the local one failed, perhaps for its frozen set.
    auto found = candidate.in_mirror ? OpenFrozenIn({mirror_, dir_}, id) : OpenFrozen(id);
    if (!found.ok()) return WithContext(candidate.path, found.status());
    *set = *std::move(found);
  }
  return opened;
}

absl::Status Store::SaveFrozen(uint64_t frozen_id, const pb::State& entries, Source& source) {
  if (frozen_id == 0) return absl::InvalidArgumentError("a frozen set cannot have the number 0");
  pb::State state = entries;
  state.set_frozen_id(frozen_id);
  Destination to{dir_, kFrozenSubdir, FrozenName(frozen_id), ""};
  absl::Status written = Write(fs_, to, state, pb::History(), source).status();
  // The mirror has one writer, so it takes no rank's own set.
  if (!IsFullDisk(written) || mirror_.empty() || state.own_frozen_id() != 0) return written;
  RETURN_IF_ERROR(PrepareMirror(fs_, dir_, mirror_));
  to.root = mirror_;
  to.in_mirror = true;
  return Write(fs_, to, std::move(state), pb::History(), source).status();
}

bool Store::HasFrozen(uint64_t frozen_id) { return OpenFrozenIn({dir_}, frozen_id).ok(); }

absl::StatusOr<Reader> Store::OpenFrozen(uint64_t frozen_id) {
  return OpenFrozenIn({dir_, mirror_}, frozen_id);
}

absl::StatusOr<Reader> Store::OpenFrozenIn(const std::vector<std::string>& roots,
                                           uint64_t frozen_id) {
  const auto is_another = [&](const Folder& folder) {
    return folder.name != FrozenName(frozen_id);
  };
  absl::Status why;
  for (const std::string& root : roots) {
    if (root.empty()) continue;
    const auto sets = Survey(fs_, root, kFrozenSubdir, is_another);
    why.Update(sets.status());
    for (const Copy& set : sets.value_or(std::vector<Copy>())) {
      auto reader = OpenFiles(fs_, CandidateOf(set, false));
      if (reader.ok() && reader->state().frozen_id() == frozen_id) return reader;
      why.Update(reader.status());
    }
  }
  const std::string path = JoinPath(JoinPath(dir_, kFrozenSubdir), FrozenName(frozen_id));
  why.Update(absl::NotFoundError("the frozen entries in " + path + " are missing"));
  return why;
}

}  // namespace relight
