// The list in which the Python processes of one launch sign in: see python/startup/.
#pragma once

#include "base/unique_fd.h"
#include "recovery/process/launch.h"

namespace relight {

class Roll {
 public:
  // Tells `launch` where it is, if that has the hook for trainers.
  void OpenFor(Launch& launch);

  // Whether one has begun to import a library of arrays, and a framework that has a Trainer.
  bool HasArrays() const;
  bool HasFramework() const;

 private:
  UniqueFd file_;
};

}  // namespace relight
