// A small trainer with a choice of flaws: trainer FLAW STEPS [SETTING=VALUE...]
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "relight/relight.hpp"

int main(int argc, char** argv) {
  relight::Supervise(argc, argv);
  const std::string flaw = argv[1];
  relight::Options options;
  for (int i = 3; i < argc; ++i) {
    const std::string setting = argv[i];
    options.Set(setting.substr(0, setting.find('=')), setting.substr(setting.find('=') + 1));
  }

  // The weights span several chunks, and only their end is trained.
  std::vector<float> weights(600'000);
  std::vector<int32_t> table = {1, 2, flaw == "random_table" ? getpid() : 3};
  std::mt19937 random(flaw == "unseeded" ? getpid() : 1);
  std::vector<int64_t> history;
  int64_t batches = 0;
  int64_t clock = 0;
  float accumulated = 0;

  relight::Run run("runs/real", options);
  run.Track("table", table.data(), {3}, RELIGHT_FROZEN);
  run.Track("weights", weights.data(), {600, 1000});
  run.Track("clock", clock);
  if (flaw != "forgets_random") run.Track("random", random);
  if (flaw != "forgets_gradient") run.Track("accumulated", accumulated);
  if (flaw != "forgets_count") run.Track("batches", batches);
  if (flaw != "forgets_history") run.Track("history", history);

  for (const int64_t step : run.Steps(std::stoll(argv[2]))) {
    accumulated += static_cast<float>(random() % 1000 + 1);
    if (step % 4 == 3) weights.back() += std::exchange(accumulated, 0);
    if (flaw == "timed") clock = getpid();
    if (++batches == 20 && flaw == "forgets_count") break;
    history.push_back(step);
    if (history.size() != static_cast<size_t>(step) + 1 || (flaw == "fails" && step == 5)) {
      std::fprintf(stderr, "index out of range\n");
      std::exit(3);
    }
    if (flaw == "waits" && step == 5) {
      std::fclose(std::fopen("waiting", "w"));
      while (access("go", F_OK) != 0) usleep(1000);
    }
  }
}
