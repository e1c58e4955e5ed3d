#include "proto/progress/shared_progress.h"

#include <cstring>
#include <set>

#include "absl/strings/str_join.h"

namespace relight {

std::string ActiveScopes(const SharedProgress& progress) {
  std::set<std::string> names;
  for (const auto& cell : progress.stream_scopes) {
    const uint32_t scope = cell.load();
    if (scope == 0 || scope >= SharedProgress::kScopes) continue;
    const char* name = progress.scope_names[scope];
    names.emplace(name, strnlen(name, SharedProgress::kScopeNameBytes));
  }
  return absl::StrJoin(names, " or ");
}

}  // namespace relight
