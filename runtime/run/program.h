// What was started, and how that differs from what the run was last trained with.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace relight {

struct Program {
  static const Program& OfThisProcess();

  pb::Origin ToOrigin() const;

  uint32_t checksum = 0;  // 0 if unknown.
  std::vector<std::string> arguments;
  bool is_interpreted = false;
};

// "other arguments", "another program", both, or nothing. Says the details itself, since they may
// be secret and must not travel in an error.
std::string TellChanges(const Program& program, const pb::ToWorker::Plan& plan);

// That release kept no run record, but each checkpoint of a supervised run holds its command.
void AddEndOfRelease010(const Program& program, const pb::State& restored,
                        pb::ToWorker::Plan& plan);

}  // namespace relight
