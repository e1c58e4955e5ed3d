// A launcher and a collective in one, which start far faster than MPI and can be split between two
// supervisors. It forks ranks `first` to `last` of `ranks`, which meet at rank 0's socket. A rank
// that loses a peer fails as under gloo or, if `patient`, waits for ever as under NCCL.
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/trainer/ranks/peers.h"

namespace {

bool is_hub = false;
bool patient = false;
std::vector<int> links;

// The launcher ends no rank, so that only the supervisor can have. It exits as the first that
// failed.
int ForkRanks(int first, int last) {
  for (int rank = first; rank <= last; ++rank) {
    if (fork() == 0) return rank;
  }
  int code = 0;
  for (int status = 0; wait(&status) > 0;) {
    if (code == 0) code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  _exit(code);
}

void SetVariables(const Place& place, bool slurm) {
  setenv(slurm ? "SLURM_PROCID" : "RANK", std::to_string(place.rank).c_str(), 1);
  const std::string ranks = std::to_string(place.ranks);
  setenv(slurm ? "SLURM_NTASKS" : "WORLD_SIZE", ranks.c_str(), 1);
  if (slurm) setenv("SLURM_STEP_NUM_TASKS", ranks.c_str(), 1);
}

void Connect(const Place& place, const std::string& job) {
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "test-ranks-%zx",
                std::hash<std::string>()(job));
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (!is_hub) {
    while (connect(fd, name, sizeof address) != 0) usleep(1000);
    links.push_back(fd);
    return;
  }
  if (bind(fd, name, sizeof address) != 0 || listen(fd, place.ranks) != 0) {
    throw std::runtime_error("cannot listen for the other ranks");
  }
  for (int i = 1; i < place.ranks; ++i) {
    links.push_back(TEMP_FAILURE_RETRY(accept4(fd, nullptr, nullptr, SOCK_CLOEXEC)));
  }
  close(fd);
}

void CheckMoved(ssize_t bytes) {
  if (bytes == sizeof(Packet)) return;
  while (patient) pause();
  throw std::runtime_error("[gloo/transport/tcp/pair.cc:534] Connection closed by peer");
}

void Send(int fd, const Packet& values) {
  CheckMoved(TEMP_FAILURE_RETRY(send(fd, &values, sizeof values, MSG_NOSIGNAL)));
}

Packet Receive(int fd) {
  Packet values{};
  CheckMoved(TEMP_FAILURE_RETRY(recv(fd, &values, sizeof values, 0)));
  return values;
}

}  // namespace

Place JoinPeers(const Flags& flags) {
  Place place;
  place.ranks = flags.Number("ranks");
  place.rank = ForkRanks(flags.Number("first", 0), flags.Number("last", place.ranks - 1));
  SetVariables(place, flags.Has("slurm"));
  is_hub = place.rank == 0;
  patient = flags.Has("patient");
  Connect(place, flags.Text("dir") + flags.Text("job"));
  return place;
}

void LeastOfPeers(Packet& values) {
  for (const int link : links) {
    if (!is_hub) Send(link, values);
    const Packet other = Receive(link);
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::min(values[i], other[i]);
  }
  if (!is_hub) return;
  for (const int link : links) Send(link, values);
}

void LeavePeers() {}
