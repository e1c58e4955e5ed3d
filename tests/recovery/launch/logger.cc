// Logs two epochs of five batches to "log", and raises SIGNAL in step 6 unless it has resumed. Its
// argument says what else it does.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "relight/relight.hpp"

namespace {

void Step(int64_t step, std::ostream& log) {
  log << step;
  if (step == 6) std::raise(std::stoi(std::getenv("SIGNAL")));
}

void Train(std::ostream& log) {
  relight::Run run("run");
  for ([[maybe_unused]] const int64_t epoch : run.Epochs(2)) {
    for ([[maybe_unused]] const int64_t batch : run.Batches(5)) Step(run.step(), log);
  }
}

void TrainAsInC() {
  static auto* const log = new std::ofstream("log", std::ios::app);
  std::atexit([] { log->close(); });
  relight_run_options options{};
  options.size = sizeof options;
  options.dir = "run";
  relight_run* run = nullptr;
  int64_t step = 0;
  int more = 0;
  relight_run_open(&options, &run);
  for (relight_restore(run, 10, &step, &more); more != 0; relight_step_done(run, &step, &more)) {
    Step(step, *log);
  }
  relight_run_close(run);
}

void Sleep() {
  while (true) pause();
}

struct Hang {
  ~Hang() {
    std::puts("hanging");
    std::fflush(stdout);
    Sleep();
  }
};

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string way = argv[1];
  std::ofstream log("log", std::ios::app);
  if (way == "c") {
    TrainAsInC();
  } else if (way == "catch" || way == "exit") {
    try {
      Train(log);
    } catch (...) {
      if (way == "exit") std::exit(0);
    }
  } else if (way == "thread") {
    std::thread loader(Sleep);
    Train(log);
    loader.detach();
  } else if (way == "hang") {
    const Hang hang;
    Train(log);
  } else {
    Train(log);
  }
  std::puts("published");
}
