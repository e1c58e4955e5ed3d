// `relight verify`, `inspect`, `export` and `dump`. Each prints its answer and gives its exit code.
#pragma once

#include <string>

namespace relight {

int Verify(const std::string& path);
int Inspect(const std::string& path, bool json);
// `select` names what to write. Empty for the model.
int Export(const std::string& path, const std::string& out, const std::string& select);
int Dump(const std::string& path);

}  // namespace relight
