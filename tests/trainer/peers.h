// The test trainer's one collective, over MPI or over Unix sockets, for a job with ranks=N.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "tests/trainer/flags.h"

namespace relight::test {

using Packet = std::array<int64_t, 20>;

// Returns once in each rank, with that rank.
int JoinPeers();
// Replaces each value with its least over all ranks. Throws if a peer is lost.
void LeastOfPeers(Packet& values);
void LeavePeers();

// The same, but ranks that call it for different purposes exit 99.
inline void Least(int64_t purpose, int64_t* values, size_t count) {
  Packet packet = {purpose, -purpose};
  if (count + 2 > packet.size()) std::abort();
  std::copy_n(values, count, &packet[2]);
  LeastOfPeers(packet);
  if (packet[0] != -packet[1]) {
    std::fprintf(stderr, "the ranks are out of step: %ld and %ld\n", packet[0], -packet[1]);
    std::_Exit(99);
  }
  std::copy_n(&packet[2], count, values);
}

inline int64_t SumOfPeers(int64_t purpose, int64_t own) {
  if (!Has("ranks")) return own;
  std::vector<int64_t> all(Number("ranks"), INT64_MAX);
  all[own_rank] = own;
  Least(purpose, all.data(), all.size());
  return std::accumulate(all.begin(), all.end(), int64_t{0});
}

}  // namespace relight::test
