#include "recovery/supervisor/fault_place.h"

#include <optional>
#include <vector>

#include "base/message.h"
#include "proto/json.h"
#include "recovery/stacks/place.h"
#include "recovery/stacks/source_lines.h"

namespace relight {
namespace {

constexpr size_t kMostPlaceBytes = 600;

std::string OneLine(const std::string& text) {
  return ValidUtf8(Printable(text.substr(0, kMostPlaceBytes)));
}

}  // namespace

void NamePlace(EventLoop& loop, Worker& worker, const std::string& working_dir, pb::Fault& fault) {
  std::vector<ProcessStacks> stacks = worker.Stacks(/*crashed=*/fault.kind() == pb::CRASH);
  if (stacks.empty()) return;
  AddSourceLines(loop, stacks);
  const Place place = PlaceOf(stacks, working_dir);
  fault.set_place(OneLine(place.text));
  if (place.rank_apart != nullptr && fault.kind() == pb::HANG) {
    fault.set_rank(place.rank_apart->rank.value_or(0));
    fault.set_scope(OneLine(place.rank_apart->scope));
  }
  // Of a script's ranks, nothing else tells which one crashed.
  if (fault.kind() == pb::CRASH && !worker.session().greeted && stacks.size() == 1) {
    if (const std::optional<int> rank = stacks[0].rank) fault.set_rank(*rank);
  }
  fault.set_stacks_file(ValidUtf8(worker.log().WriteStacks(StacksText(stacks)).value_or("")));
}

}  // namespace relight
