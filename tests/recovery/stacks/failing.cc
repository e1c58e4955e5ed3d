// Usage: failing hang|segv|abort|overflow|handled|stop. Does that at step 5 of its first attempt,
// and prints the line.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "relight/relight.hpp"

#define AT_THIS_LINE(action) (std::printf("line %d\n", __LINE__), std::fflush(stdout), action)

namespace {

// Not a null pointer, which UBSan would report.
const int kConstant = 0;
int* volatile read_only = const_cast<int*>(&kConstant);
volatile bool goes_deeper = true;

int Recurse() { return goes_deeper ? Recurse() + 1 : 0; }  // NOLINT(misc-no-recursion)

void Idle() {
  while (true) pause();
}

void Fail(const std::string& how) {
  if (how == "hang") AT_THIS_LINE(pause());
  if (how == "segv" || how == "handled") AT_THIS_LINE(*read_only = 1);
  if (how == "abort") AT_THIS_LINE(std::abort());
  if (how == "overflow") Recurse();
  if (how == "stop") AT_THIS_LINE(raise(SIGSTOP));
  std::puts("went on");
  std::fflush(stdout);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string how = argv[1];
  if (how == "handled") std::signal(SIGSEGV, [](int) { _exit(42); });
  std::printf("pid %d\n", getpid());
  std::thread(Idle).detach();
  int64_t sum = 0;
  relight::Run run("run");
  run.Track("sum", sum);
  for (const int64_t step : run.Steps(10)) {
    if (step == 5 && std::getenv("RELIGHT_ATTEMPT") == std::string("1")) Fail(how);
    sum += step;
  }
}
