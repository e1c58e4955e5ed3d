// The test trainer's one collective, over MPI or over Unix sockets.
#pragma once

#include <array>
#include <cstdint>

#include "tests/trainer/flags.h"

struct Place {
  int rank = 0;
  int ranks = 0;
};

using Packet = std::array<int64_t, 20>;

// Returns once in each rank.
Place JoinPeers(const Flags& flags);
// Replaces each value with its least over all ranks. Throws if a peer is lost.
void LeastOfPeers(Packet& values);
void LeavePeers();
