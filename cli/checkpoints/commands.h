// `relight verify`, `inspect` and `dump`. Each prints its answer and gives its exit code.
#pragma once

#include <string>

namespace relight {

int Verify(const std::string& path);
int Inspect(const std::string& path, bool json);
int Dump(const std::string& path);

}  // namespace relight
