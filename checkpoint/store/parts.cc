#include "checkpoint/store/parts.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "checkpoint/format/entries.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/record.h"
#include "checkpoint/format/writer.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/move.h"

namespace relight {
namespace {

// Of one job. More would mean that some rank never writes.
constexpr int kMostIncompleteSets = 4;

std::string SetName(const pb::StateId& id, int ranks, uint64_t job_id, std::string_view run_tag) {
  return absl::StrFormat("%s.%d.%016x.%s", CheckpointName(id), ranks, job_id, run_tag);
}

bool Counts(const PartSet& set, const pb::History& history) {
  return NameOf(set.path) == SetName(set.id, set.ranks, set.job_id, RunTag(history.run_id())) &&
         !IsAbandoned(history, set.id);
}

absl::StatusOr<std::vector<PartSet>> ListAll(FileSystem& fs, const std::string& root) {
  const std::string subdir = JoinPath(root, kPartsSubdir);
  ASSIGN_OR_RETURN(const auto names, ListIfPresent(fs, subdir));
  std::vector<PartSet> sets;
  for (const std::string& name : names) {
    const std::vector<std::string_view> fields = absl::StrSplit(name, '.');
    const std::optional<pb::StateId> id = ParseCheckpointName(fields[0]);
    PartSet set;
    if (!id || fields.size() != 4 || !absl::SimpleAtoi(fields[1], &set.ranks) || set.ranks < 2 ||
        !absl::SimpleHexAtoi(fields[2], &set.job_id)) {
      continue;
    }
    set.id = *id;
    set.path = JoinPath(subdir, name);
    ASSIGN_OR_RETURN(const auto files, ListIfPresent(fs, set.path));
    for (const std::string& file : files) {
      const int rank = RankOfFile(file).value_or(set.ranks);
      if (rank < set.ranks && file == PartManifestName(rank)) set.written.insert(rank);
    }
    sets.push_back(std::move(set));
  }
  std::sort(sets.begin(), sets.end(),
            [](const auto& a, const auto& b) { return Newer(a.id, b.id); });
  return sets;
}

// A rank may be writing into it, so whatever stays is left for the next time.
void Remove(FileSystem& fs, const PartSet& set) {
  for (const std::string& name : fs.List(set.path).value_or(std::vector<std::string>())) {
    if (RankOfFile(absl::StripSuffix(name, kPartialEnding)))
      fs.Remove(JoinPath(set.path, name)).IgnoreError();
  }
  fs.Remove(set.path).IgnoreError();
}

std::optional<std::string> Disagreement(const pb::State& first, const pb::State& other) {
  for (const auto& [name, sum] : other.replicated_sums()) {
    const auto known = first.replicated_sums().find(name);
    if (known != first.replicated_sums().end() && known->second == sum) continue;
    return absl::StrCat("warning: ", Quoted(name), " is tracked as replicated, but at step ",
                        first.id().step(), " rank ", other.rank(),
                        " has another than rank 0. Only rank 0's is saved.");
  }
  return std::nullopt;
}

absl::Status CommitSet(FileSystem& fs, const std::string& root, const PartSet& set,
                       PartsCommitted& done) {
  ASSIGN_OR_RETURN(pb::Manifest whole, ReadManifest(fs, JoinPath(set.path, PartManifestName(0))));
  uint64_t bytes = whole.tensor_files(0).bytes();
  std::vector<std::string> others;
  std::optional<std::string> warning;
  for (int rank = 1; rank < set.ranks; ++rank) {
    const std::string path = JoinPath(set.path, PartManifestName(rank));
    ASSIGN_OR_RETURN(const std::string record, ReadWholeFile(fs, path, kMaxRecordBytes));
    ASSIGN_OR_RETURN(const pb::Manifest manifest, DecodeManifest(record, path));
    pb::Part& part = *whole.add_parts();
    part.set_manifest_crc32c(manifest.crc32c());
    part.set_manifest_bytes(record.size());
    part.set_tensor_file_bytes(manifest.tensor_files(0).bytes());
    part.set_own_frozen_id(manifest.state().own_frozen_id());
    bytes += part.tensor_file_bytes();
    if (!warning) warning = Disagreement(whole.state(), manifest.state());
    others.insert(others.end(), {PartManifestName(rank), TensorFileName(rank)});
  }
  whole.mutable_state()->clear_replicated_sums();
  whole.clear_crc32c();

  const auto move_in = [&](const std::string& tensor_path) -> absl::StatusOr<std::string> {
    // Whatever interrupts the move, the set no longer passes for complete, and can be written anew.
    RETURN_IF_ERROR(fs.Remove(JoinPath(set.path, PartManifestName(0))));
    RETURN_IF_ERROR(Move(fs, JoinPath(set.path, kTensorFileName), tensor_path));
    for (const std::string& name : others) {
      RETURN_IF_ERROR(Move(fs, JoinPath(set.path, name), JoinPath(ParentOf(tensor_path), name)));
    }
    return EncodeRecord(whole);
  };
  const Destination to{root, kCheckpointsSubdir, CheckpointName(set.id), whole.state().run_id()};
  RETURN_IF_ERROR(Commit(fs, to, move_in).status());
  done.newest = set.id;
  done.bytes = bytes;
  if (warning) done.warnings.push_back(*warning);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<PartSet>> ListPartSets(FileSystem& fs, const std::string& root,
                                                  const pb::History& history) {
  ASSIGN_OR_RETURN(std::vector<PartSet> sets, ListAll(fs, root));
  sets.erase(std::remove_if(sets.begin(), sets.end(),
                            [&](const PartSet& set) { return !Counts(set, history); }),
             sets.end());
  return sets;
}

absl::Status WritePart(FileSystem& fs, const std::string& root, const pb::State& state,
                       const pb::History& history, Source& source) {
  const std::string subdir = JoinPath(root, kPartsSubdir);
  const std::string folder = JoinPath(
      subdir, SetName(state.id(), state.ranks(), state.job_id(), RunTag(history.run_id())));
  const std::string manifest_path = JoinPath(folder, PartManifestName(state.rank()));
  const std::string tensor_path = JoinPath(folder, TensorFileName(state.rank()));
  if (fs.Stat(manifest_path).ok()) return absl::OkStatus();

  ASSIGN_OR_RETURN(Writer writer, Writer::Plan(state, history));
  const auto write = [&]() -> absl::Status {
    RETURN_IF_ERROR(EnsureDir(fs, subdir));
    RETURN_IF_ERROR(EnsureDir(fs, folder));
    ASSIGN_OR_RETURN(const auto file, fs.Create(tensor_path, writer.tensor_file_bytes()));
    ASSIGN_OR_RETURN(const std::string manifest, std::move(writer).Write(source, *file));
    RETURN_IF_ERROR(file->SyncAndClose());
    RETURN_IF_ERROR(fs.SyncDir(folder));  // So that no manifest exists without its tensors.
    return ReplaceFile(fs, manifest_path, manifest);
  };
  absl::Status written = write();
  if (!written.ok() && absl::IsNotFound(fs.Stat(manifest_path).status()))
    fs.Remove(tensor_path).IgnoreError();
  return written;
}

absl::StatusOr<PartsCommitted> CommitParts(FileSystem& fs, const std::string& root,
                                           const pb::History& history) {
  PartsCommitted done;
  ASSIGN_OR_RETURN(const std::vector<PartSet> sets, ListAll(fs, root));
  for (auto set = sets.rbegin(); set != sets.rend(); ++set) {
    if (!Counts(*set, history) || static_cast<int>(set->written.size()) < set->ranks) continue;
    const absl::Status committed = CommitSet(fs, root, *set, done);
    if (committed.ok() || IsDamage(committed)) Remove(fs, *set);
    RETURN_IF_ERROR(committed);
  }

  std::map<uint64_t, int> incomplete;  // By job.
  for (const PartSet& set : sets) {
    const bool overtaken = done.newest && !Newer(set.id, *done.newest);
    if (!Counts(set, history) || overtaken || ++incomplete[set.job_id] > kMostIncompleteSets)
      Remove(fs, set);
  }
  return done;
}

absl::StatusOr<OpenedPart> OpenPart(FileSystem& fs, const std::string& folder,
                                    const pb::Manifest& whole, int rank) {
  if (rank < 1 || rank > whole.parts_size()) {
    return absl::DataLossError(absl::StrCat(folder, " has no part of rank ", rank));
  }
  ASSIGN_OR_RETURN(const auto manifests, FindWithTwins(fs, folder, PartManifestName(rank)));
  ASSIGN_OR_RETURN(const auto tensor_files, FindWithTwins(fs, folder, TensorFileName(rank)));
  absl::Status problem;
  for (const std::string& path : manifests) {
    absl::StatusOr<pb::Manifest> manifest = ReadManifest(fs, path);
    if (manifest.ok() && manifest->crc32c() != whole.parts(rank - 1).manifest_crc32c()) {
      manifest = absl::DataLossError(path + " belongs to another checkpoint");
    }
    problem.Update(manifest.status());
    for (size_t i = 0; manifest.ok() && i < tensor_files.size(); ++i) {
      absl::StatusOr<Reader> reader = Reader::Open(fs, *manifest, tensor_files[i]);
      if (reader.ok()) return OpenedPart{*std::move(reader), path};
      problem.Update(reader.status());
    }
  }
  problem.Update(absl::NotFoundError(
      JoinPath(folder, manifests.empty() ? PartManifestName(rank) : TensorFileName(rank)) +
      " is missing"));
  return problem;
}

}  // namespace relight
