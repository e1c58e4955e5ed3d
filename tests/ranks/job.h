// Trainings of several ranks.
#pragma once

#include "bench/ranks/mpirun.h"
#include "tests/support/training.h"

namespace relight::test {

// Four ranks of the test trainer, over sockets.
struct Job : Training {
  explicit Job(const std::string& arguments = "")
      : Training("ranks=4 " + arguments, UnderRelight(TestTrainer(), 4)) {}
};

inline Program UnderMpirun(const Program& program, int ranks = 4) {
  return UnderRelight(program, ranks, Mpirun(ranks, "{}"));
}

}  // namespace relight::test
