#include "checkpoint/store/mirror.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "checkpoint/format/manifest.h"
#include "checkpoint/format/reader.h"
#include "checkpoint/format/record.h"
#include "checkpoint/store/commit.h"
#include "checkpoint/store/history_records.h"
#include "checkpoint/store/lineage.h"
#include "checkpoint/store/mirror_folder.h"
#include "checkpoint/store/parts.h"
#include "checkpoint/store/retention.h"
#include "checkpoint/store/survey.h"

namespace relight {
namespace {

// By the manifest's checksum: a state that was saved again has to be copied again.
bool HasCopyOf(const std::vector<Copy>& copies, const Copy& original) {
  return std::any_of(copies.begin(), copies.end(), [&](const Copy& copy) {
    return copy.whole() && SameState(copy.id, original.id) &&
           copy.summary->crc32c() == original.summary->crc32c();
  });
}

const Copy* FindFrozen(const std::vector<Copy>& sets, uint64_t frozen_id) {
  const auto set = std::find_if(sets.begin(), sets.end(), [&](const Copy& copy) {
    return copy.whole() && copy.folder.name == FrozenName(frozen_id);
  });
  return set == sets.end() ? nullptr : &*set;
}

class Pass {
 public:
  Pass(FileSystem& fs, const pb::Options& options, const pb::History& history)
      : fs_(fs), options_(options), history_(history) {}

  MirrorResult Run() && {
    result_.status = Update();
    result_.status.Update(unreadable_);
    MeasureLag();
    return std::move(result_);
  }

 private:
  absl::Status Update() {
    ASSIGN_OR_RETURN(local_, Survey(fs_, options_.dir(), kCheckpointShelf));
    NoteUnreadable(local_);
    local_.erase(std::remove_if(local_.begin(), local_.end(),
                                [&](const Copy& copy) { return !Usable(copy); }),
                 local_.end());
    RETURN_IF_ERROR(PrepareMirror(fs_, options_.dir(), options_.mirror()));
    RETURN_IF_ERROR(SurveyMirror());
    RETURN_IF_ERROR(WriteHistoryFile(fs_, options_.mirror(), history_).status());
    if (local_.empty()) return absl::OkStatus();

    for (const Copy& copy : WantedLocalCopies()) {
      if (!HasCopyOf(mirrored_, copy)) RETURN_IF_ERROR(SendCheckpoint(copy));
    }
    if (result_.copied > 0) RETURN_IF_ERROR(SurveyMirror());
    const auto anchor = std::find_if(local_.begin(), local_.end(),
                                     [&](const Copy& copy) { return HasCopyOf(mirrored_, copy); });
    if (anchor == local_.end()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), options_.mirror()));
    return ApplyRetention(fs_, options_.mirror(), mirrored_,
                          {options_, history_, anchor->id, true});
  }

  bool Usable(const Copy& copy) const { return copy.whole() && Counts(copy, history_); }

  void NoteUnreadable(const std::vector<Copy>& copies) {
    for (const Copy& copy : copies) {
      if (!IsDamage(copy.problem)) unreadable_.Update(copy.problem);
    }
  }

  absl::Status SurveyMirror() {
    ASSIGN_OR_RETURN(auto copies, Survey(fs_, options_.mirror(), kCheckpointShelf));
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), options_.mirror()));
    RETURN_IF_ERROR(CheckOwnership(copies, history_));
    mirrored_ = std::move(copies);
    return absl::OkStatus();
  }

  // Judged together with the mirror's own, so that nothing is sent only to be removed.
  std::vector<Copy> WantedLocalCopies() const {
    std::vector<Copy> all = local_;
    all.insert(all.end(), mirrored_.begin(), mirrored_.end());
    std::stable_sort(all.begin(), all.end(),
                     [](const Copy& a, const Copy& b) { return Newer(a.id, b.id); });
    const std::vector<bool> wanted = Wanted(all, {options_, history_, local_.front().id, true});
    std::vector<Copy> copies;
    for (size_t i = 0; i < all.size(); ++i) {
      const bool repeated = !copies.empty() && SameState(copies.back().id, all[i].id);
      if (wanted[i] && !repeated && all[i].whole() && HasCopyOf(local_, all[i])) {
        copies.push_back(all[i]);
      }
    }
    return copies;
  }

  absl::Status SendCheckpoint(const Copy& copy) {
    const pb::State& state = copy.summary->state();
    if (state.frozen_id() != 0) {
      ASSIGN_OR_RETURN(const bool there, SendFrozen(state.frozen_id()));
      if (!there) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const bool sent, Send(copy, kCheckpointShelf, CheckpointName(copy.id)));
    if (sent) {
      ++result_.copied;
      mirrored_.push_back(copy);  // For the lag, should the pass end early.
    }
    return absl::OkStatus();
  }

  // Whether the mirror now has the set.
  absl::StatusOr<bool> SendFrozen(uint64_t frozen_id) {
    ASSIGN_OR_RETURN(const auto there, Survey(fs_, options_.mirror(), kFrozenShelf));
    if (FindFrozen(there, frozen_id) != nullptr) return true;
    ASSIGN_OR_RETURN(const auto here, Survey(fs_, options_.dir(), kFrozenShelf));
    const Copy* set = FindFrozen(here, frozen_id);
    if (set != nullptr) return Send(*set, kFrozenShelf, FrozenName(frozen_id));
    NoteUnreadable(here);
    result_.warnings.push_back("not mirrored: the frozen set " + FrozenName(frozen_id) +
                               " is missing or damaged");
    return false;
  }

  // False if the original is damaged or has been pruned, which must not hold up the others.
  absl::StatusOr<bool> Send(const Copy& copy, std::string_view shelf, const std::string& name) {
    RETURN_IF_ERROR(CheckMirror(fs_, options_.dir(), options_.mirror()));
    absl::Status original;
    const Destination to{options_.mirror(), shelf, name, copy.summary->state().run_id(), true};
    const auto sent =
        Commit(fs_, to, [&](const std::string& path) { return CopyTensors(copy, path, original); });
    if (sent.ok()) result_.copied_bytes += copy.summary->tensor_files(0).bytes();
    if (sent.ok()) return true;
    if (!IsDamage(original)) return sent.status();
    if (absl::IsDataLoss(original)) {
      result_.warnings.push_back(absl::StrCat("not mirrored: ", original.message()));
    }
    return false;
  }

  // Gives the manifest's bytes. Sets `original` to what is wrong with the local copy, if anything.
  absl::StatusOr<std::string> CopyTensors(const Copy& copy, const std::string& path,
                                          absl::Status& original) {
    auto bytes = ReadWholeFile(fs_, copy.manifest_path, kMaxRecordBytes);
    auto manifest = bytes.ok() ? DecodeManifest(*bytes, copy.manifest_path) : bytes.status();
    auto reader = manifest.ok() ? Reader::Open(fs_, *std::move(manifest), copy.tensor_path)
                                : manifest.status();
    RETURN_IF_ERROR(original = reader.status());
    RETURN_IF_ERROR(CopyTensorFile(*reader, path, original));
    for (int rank = 1; rank <= reader->manifest().parts_size(); ++rank) {
      auto part = OpenPart(fs_, copy.folder.path, reader->manifest(), rank);
      const auto record =
          part.ok() ? ReadWholeFile(fs_, part->manifest_path, kMaxRecordBytes) : part.status();
      RETURN_IF_ERROR(original = record.status());
      const std::string folder = ParentOf(path);
      RETURN_IF_ERROR(
          CopyTensorFile(part->reader, JoinPath(folder, TensorFileName(rank)), original));
      RETURN_IF_ERROR(WriteWholeFile(fs_, JoinPath(folder, PartManifestName(rank)), *record));
      RETURN_IF_ERROR(OpenPart(fs_, folder, reader->manifest(), rank).status());
    }
    return bytes;
  }

  absl::Status CopyTensorFile(Reader& reader, const std::string& path, absl::Status& original) {
    ASSIGN_OR_RETURN(const auto file, fs_.Create(path, reader.manifest().tensor_files(0).bytes()));
    if (absl::Status copied = reader.CopyTensorFile(*file); !copied.ok()) {
      if (absl::IsDataLoss(copied)) original = copied;  // No write fails with this code.
      return copied;
    }
    RETURN_IF_ERROR(file->SyncAndClose());
    ASSIGN_OR_RETURN(Reader written, Reader::Open(fs_, reader.manifest(), path));
    return written.Verify();
  }

  void MeasureLag() {
    const Copy* newest = nullptr;
    for (const Copy& copy : mirrored_) {
      if (Usable(copy) && (newest == nullptr || Newer(copy.id, newest->id))) newest = &copy;
    }
    if (newest != nullptr) result_.newest_mirrored = newest->id;
    if (local_.empty()) return;
    const pb::State& local = local_.front().summary->state();
    const pb::State& oldest = local_.back().summary->state();
    const pb::State& mirrored = newest != nullptr ? newest->summary->state() : oldest;
    result_.newest_local = local.id();
    result_.lag_steps =
        std::max<int64_t>(0, local.id().step() - (newest != nullptr ? newest->id.step() : 0));
    result_.lag_seconds = std::max(0.0, (static_cast<double>(local.taken_unix_ms()) -
                                         static_cast<double>(mirrored.taken_unix_ms())) /
                                            1000);
  }

  FileSystem& fs_;
  const pb::Options& options_;
  const pb::History& history_;
  std::vector<Copy> local_;  // The usable ones, newest first.
  std::vector<Copy> mirrored_;
  absl::Status unreadable_;  // Why a local checkpoint or frozen set could not be judged.
  MirrorResult result_;
};

}  // namespace

MirrorResult MirrorPass(FileSystem& fs, const pb::Options& options, const pb::History& history) {
  return Pass(fs, options, history).Run();
}

}  // namespace relight
