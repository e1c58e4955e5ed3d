// Tells Relight's files from a script's, where both share a folder.
#pragma once

#include <string>

namespace relight {

// Whether `path` has one of the names of docs/format.md inside any run directory or mirror.
bool IsRelightsFile(const std::string& path);

}  // namespace relight
