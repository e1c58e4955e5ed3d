#include "proto/progress/shared_progress.h"

#include <cstring>
#include <set>

#include "absl/strings/str_join.h"

namespace relight {

std::string ActiveScopes(const Board& board) {
  std::set<std::string> names;
  for (const auto& cell : board.stream_scopes) {
    const uint32_t scope = cell.load();
    if (scope == 0 || scope >= Board::kScopes) continue;
    const char* name = board.scope_names[scope];
    names.emplace(name, strnlen(name, Board::kScopeNameBytes));
  }
  return absl::StrJoin(names, " or ");
}

}  // namespace relight
