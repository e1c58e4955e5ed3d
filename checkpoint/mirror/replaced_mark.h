// The file scripts/copy-000007.replaced says that this copy is of a run that --fresh has replaced,
// and holds that run's name. Unlike a move, it takes no time and no right to delete.
#pragma once

#include <string_view>

namespace relight {

inline constexpr std::string_view kReplacedMarkEnding = ".replaced";

}  // namespace relight
