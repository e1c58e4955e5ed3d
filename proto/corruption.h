// What a worker and its supervisor must agree on for an audit.
#pragma once

namespace relight {

// One may be a stray particle. So many in a command end the run, as a bad GPU does.
inline constexpr int kMostCorruptions = 3;

inline constexpr char kUndone[] = "going on from the result that two runs gave";

}  // namespace relight
