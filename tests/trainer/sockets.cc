// A launcher and a collective in one, which start far faster than MPI and can be split between two
// supervisors. It forks ranks `first` to `last` of `ranks`, which connect to rank 0's socket. A
// rank that loses a peer fails as under gloo or, if `patient`, waits for ever as under NCCL.
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <stdexcept>

#include "tests/trainer/peers.h"

namespace relight::test {
namespace {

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

void Connect(int rank, int ranks, const std::string& job) {
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "test-ranks-%zx",
                std::hash<std::string>()(job));
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (rank != 0) {
    while (connect(fd, name, sizeof address) != 0) usleep(1000);
    links.push_back(fd);
    return;
  }
  if (bind(fd, name, sizeof address) != 0 || listen(fd, ranks) != 0) {
    throw std::runtime_error("cannot listen for the other ranks");
  }
  for (int i = 1; i < ranks; ++i) {
    links.push_back(TEMP_FAILURE_RETRY(accept4(fd, nullptr, nullptr, SOCK_CLOEXEC)));
  }
  close(fd);
}

void CheckMoved(ssize_t bytes) {
  if (bytes == sizeof(Packet)) return;
  while (Has("patient")) pause();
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

int JoinPeers() {
  const int rank = ForkRanks(Number("first", 0), Number("last", Number("ranks") - 1));
  const auto [rank_name, size_name] = Has("slurm")   ? std::pair("SLURM_PROCID", "SLURM_NTASKS")
                                      : Has("mpich") ? std::pair("PMI_RANK", "PMI_SIZE")
                                                     : std::pair("RANK", "WORLD_SIZE");
  setenv(rank_name, std::to_string(rank).c_str(), 1);
  setenv(size_name, Text("ranks").c_str(), 1);
  if (Has("slurm")) setenv("SLURM_STEP_NUM_TASKS", Text("ranks").c_str(), 1);
  Connect(rank, Number("ranks"), Text("dir") + Text("job"));
  return rank;
}

void LeastOfPeers(Packet& values) {
  for (const int link : links) {
    if (own_rank != 0) Send(link, values);
    const Packet other = Receive(link);
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::min(values[i], other[i]);
  }
  if (own_rank != 0) return;
  for (const int link : links) Send(link, values);
}

void LeavePeers() {}

}  // namespace relight::test
