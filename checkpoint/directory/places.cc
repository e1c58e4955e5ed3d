#include "checkpoint/directory/places.h"

#include <optional>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/directory/run_names.h"
#include "checkpoint/store/records.h"
#include "checkpoint/store/survey.h"

namespace relight {
namespace {

// One that cannot be read is reported when the run is admitted.
std::optional<pb::RunRecord> RecordIn(FileSystem& fs, const std::string& root) {
  return root.empty() ? std::nullopt : ReadRunRecord(fs, root).value_or(std::nullopt);
}

// --dir holds a program's only run whatever the program calls it. A run that is over, of a command
// that is not, may have been the first of several.
bool MayBeRenamed(FileSystem& fs, const std::string& root, const pb::RunRecord& record) {
  if (record.followed() || record.has_ended()) return !record.followed();
  for (const Copy& copy : Survey(fs, root, kCheckpointsSubdir).value_or(std::vector<Copy>())) {
    if (copy.summary) return !copy.summary->state().finished() && !LeftEarly(copy);
  }
  return true;
}

// Of a place that holds a run of another name.
bool IsFree(FileSystem& fs, const std::string& root, int number, const std::set<int>& taken,
            const pb::RunRecord& record, const pb::Options& options) {
  if (record.called().empty() || options.fresh()) return true;
  if (record.unedited().empty()) return number == 1 && MayBeRenamed(fs, root, record);
  // Runs of one name are told apart by the order of their places.
  const bool is_in_order = taken.upper_bound(number) == taken.end();
  return is_in_order && (record.has_ended() || options.allow_changes());
}

int FindIn(FileSystem& fs, const std::string& folder, const std::set<int>& taken,
           const pb::PlaceRequest& request, absl::Time now) {
  std::optional<int> free;
  for (int number = 1;; ++number) {
    if (taken.count(number) > 0) continue;
    const std::string root = PlaceIn(folder, number);
    const std::optional<pb::RunRecord> record = RecordIn(fs, root);
    if (record && NamesSameRun(record->called(), request.called(), now)) return number;
    if (!free && (!record || IsFree(fs, root, number, taken, *record, request.options())))
      free = number;
    if (free && !fs.Stat(root).ok()) return *free;
  }
}

}  // namespace

std::string PlaceIn(const std::string& folder, int number) {
  return number <= 1 || folder.empty() ? folder : absl::StrCat(folder, "/run-", number);
}

pb::Options Placed(pb::Options options, const pb::Place& place) {
  options.set_dir(PlaceIn(options.dir(), place.in_dir()));
  options.set_mirror(PlaceIn(options.mirror(), place.in_mirror()));
  return options;
}

bool IsPlain(const pb::PlaceRequest& request) {
  return request.has_own_dir() && request.taken_in_dir().empty() &&
         request.options().mirror().empty() && !request.options().has_resume_step();
}

pb::Place FindPlace(FileSystem& fs, const pb::PlaceRequest& request, absl::Time now) {
  const pb::Options& options = request.options();
  const auto find = [&](const std::string& folder, const auto& taken) {
    return FindIn(fs, folder, {taken.begin(), taken.end()}, request, now);
  };
  pb::Place place;
  if (!request.has_own_dir() || !request.taken_in_dir().empty()) {
    place.set_in_dir(find(options.dir(), request.taken_in_dir()));
  }
  if (!options.mirror().empty()) {
    place.set_in_mirror(find(options.mirror(), request.taken_in_mirror()));
  }
  const pb::Options placed = Placed(options, place);
  std::optional<pb::RunRecord> record = RecordIn(fs, placed.dir());
  if (!record) record = RecordIn(fs, placed.mirror());
  place.set_followed(record && record->followed());
  return place;
}

}  // namespace relight
