// Tells the errors that a damaged checkpoint can cause from those that only the code can.
#pragma once

#include <string_view>

namespace relight {

// For the evidence of a USER_ERROR. True where it does not tell, as for a bare exit code.
bool MayComeFromDamagedFile(std::string_view evidence);

}  // namespace relight
