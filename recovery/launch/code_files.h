// Finds the files that hold a command's code.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "recovery/process/proc.h"

namespace relight {

// The file that execvp would run. Empty if there is none.
std::string FindProgram(const std::string& name);

bool IsBinary(const std::string& path);

// Whether the system's package manager owns it, which keeps its behavior through updates.
bool BelongsToSystem(std::string_view path);

// The scripts, programs and files of settings that `words` name, and the modules beside a Python
// script that it imports.
std::vector<std::string> CodeNamedBy(const std::vector<std::string>& words,
                                     const std::filesystem::path& working_dir);

// The files that `process` has mapped as code, but for those that were deleted since.
std::vector<std::string> CodeMappedBy(const Descendant& process);

}  // namespace relight
