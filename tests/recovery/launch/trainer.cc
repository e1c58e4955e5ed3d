// Adds up ten gains, and prints the sum. The gain is the digit at the end of its own executable,
// times each number that it is given. Variables choose the rest:
//   INPUT=FILE      reads a number from there; "-" is stdin, and "early" is stdin before Supervise
//   MEANWHILE=CODE  runs this shell code in step 3 of the first attempt
//   DIRS=A,B        trains in each; "dated" is another name in each attempt
//   OPENMP=1        loads OpenMP first, and prints how many processors it was started with
//   GPU=N           finds the stand-in GPU in attempt N, and otherwise falls back to the CPU
//   ALONE=1         has no supervisor
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>

#include "relight/relight.hpp"
#include "tests/trainer/machine.h"

namespace {

std::string Variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

int DigitOfThisBuild() {
  return std::ifstream("/proc/self/exe").seekg(-1, std::ios::end).get() - '0';
}

int NumberIn(std::istream&& input) {
  int number = 1;
  input >> number;
  return number;
}

int Processors() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

void Train(const std::string& dir, int gain) {
  int sum = 0;
  const Machine machine(Variable("GPU") == Variable("RELIGHT_ATTEMPT", "1"));
  relight::Run run(dir, machine.stream(), relight::Options().Set("snapshot-every", 1));
  run.Track("sum", sum);
  const bool first = Variable("RELIGHT_ATTEMPT", "1") == "1";
  for (const int64_t step : run.Steps(10)) {
    // NOLINTNEXTLINE(bugprone-command-processor): the test gives shell code.
    if (step == 3 && first && std::system(Variable("MEANWHILE").c_str()) != 0) std::exit(1);
    sum += gain;
  }
  std::cout << sum << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  const int processors = Processors();
  const bool openmp = !Variable("OPENMP").empty();
  if (openmp && dlopen("libgomp.so.1", RTLD_NOW) == nullptr) return 2;
  int gain = DigitOfThisBuild();
  for (; argc > 1; --argc) gain *= std::stoi(std::exchange(argv[argc - 1], nullptr));
  const std::string input = Variable("INPUT");
  if (input == "early") gain *= NumberIn(std::istream(std::cin.rdbuf()));

  if (Variable("ALONE").empty()) relight::Supervise(argc, argv);
  if (openmp) std::cout << processors << ' ' << Processors() << ' ';
  if (input == "-") gain *= NumberIn(std::istream(std::cin.rdbuf()));
  if (input.size() > 1 && input[0] == '/') gain *= NumberIn(std::ifstream(input));
  if (relight::IsStandby()) std::ofstream("standby") << gain;

  std::istringstream dirs(Variable("DIRS", "run"));
  for (std::string dir; std::getline(dirs, dir, ',');) {
    Train(dir == "dated" ? "run" + Variable("RELIGHT_ATTEMPT") : dir, gain);
  }
}
