// One rank of the tests' trainer. Every rank's state depends on all the others', and ranks that
// call their collectives in different orders, or at different steps, exit 99.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "relight/relight.hpp"
#include "tests/trainer/ranks/mishaps.h"
#include "tests/trainer/ranks/peers.h"
#include "tests/trainer/machine.h"

namespace {

void Least(int64_t purpose, int64_t* values, size_t count) {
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

class Trainer {
 public:
  Trainer(const Flags& flags, Place place)
      : flags_(flags),
        place_(place),
        mishaps_(flags, place.rank),
        machine_(flags.Has("gpu")),
        run_(flags.Text("dir"), machine_.stream(), Options()),
        random_(place.rank + 1) {
    run_.Track("weights", weights_, {width_}, RELIGHT_REPLICATED);
    run_.Track("own", own_, {own_width_}, flags.Has("unsharded") ? RELIGHT_RANK_LOCAL : 0);
    run_.Track("random", random_);
    if (flags.Has("frozen")) {
      run_.Track("base", base_, {width_}, RELIGHT_REPLICATED | RELIGHT_FROZEN);
      run_.Track("head", head_, {1}, RELIGHT_REPLICATED | RELIGHT_FROZEN);
      run_.Track("own_base", &own_base_, {1}, RELIGHT_RANK_LOCAL | RELIGHT_FROZEN);
      if (run_.Saved().empty()) std::fill_n(base_, width_, 3);
    }
    auto save = [this] {
      ++snapshots_;
      if (mishaps_.Due("crash_in_snapshot", run_.step())) raise(SIGSEGV);
      return blob_;
    };
    run_.Track("blob", save, [this](std::string_view bytes) { blob_ = bytes; });
    run_.OnRestore([this](int64_t step) { Print("restored", std::to_string(step)); });
  }

  void Train() {
    if (flags_.Has("epochs")) {
      for (const int64_t epoch : run_.Epochs(flags_.Number("epochs"))) {
        random_.discard(epoch + 1);
        for (const int64_t batch : run_.Batches(7)) Step(epoch * 100 + batch);
        random_.discard(SumOfPeers(1'000'000 + epoch) % 5);  // As a validation would.
        if (mishaps_.Due("crash_validating", epoch)) raise(SIGSEGV);
      }
    } else {
      for (const int64_t step : run_.Steps(flags_.Number("steps", 60))) {
        Step(step);
        if (step == flags_.Number("break")) break;
      }
    }
    if (mishaps_.Due("crash_after", run_.step())) raise(SIGSEGV);
    Print("snapshots", std::to_string(snapshots_));
    Print("meetings", std::to_string(meetings_));
    Print("digest", run_.Digest());
  }

 private:
  relight::Options Options() {
    relight::Options options;  // The rank and the size come from the launcher's variables.
    options.minimum = [this](int64_t* values, size_t count) {
      ++meetings_;
      Least(-1 - static_cast<int64_t>(count), values, count);
    };
    return options;
  }

  void Print(const char* what, const std::string& value) const {
    std::printf("rank %d %s %s\n", place_.rank, what, value.c_str());
  }

  int64_t SumOfPeers(int64_t purpose) {
    std::vector<int64_t> draws(place_.ranks, INT64_MAX);
    draws[place_.rank] = random_() % 1000;
    Least(purpose, draws.data(), draws.size());
    return std::accumulate(draws.begin(), draws.end(), int64_t{0});
  }

  void Step(int64_t input) {
    const int64_t step = run_.step();
    if (step == flags_.Number("omit")) return;
    mishaps_.Cause(step);
    if (mishaps_.Due("save", step)) run_.Save();
    if (flags_.Has("best") && step % 10 == 9) {
      run_.Metric("loss", std::abs(step + 1 - flags_.Number("best")));
    }
    if (flags_.Has("step_us")) usleep(flags_.Number("step_us"));

    if (flags_.Has("frozen") && step >= flags_.Number("frozen")) head_[0] += base_[1];

    // Ranks that are `apart` meet only when Relight has them meet.
    const float shared = input + (flags_.Has("apart") ? 0 : SumOfPeers(step));
    const float drawn = random_() % 1000;
    machine_.Queue([this, shared, drawn] {
      if (flags_.Number("slow") == place_.rank) usleep(2000);
      for (int64_t i = 0; i < width_; ++i) weights_[i] = weights_[i] * 0.999F + shared + i % 7;
      for (int64_t i = 0; i < own_width_; ++i) own_[i] = own_[i] * 0.999F + shared - drawn;
    });
  }

  float* Floats(int64_t count) const {
    return static_cast<float*>(machine_.Allocate(count * sizeof(float)));
  }

  const Flags& flags_;
  const Place place_;
  const Mishaps mishaps_;
  const Machine machine_;
  int64_t snapshots_ = 0;
  int64_t meetings_ = 0;
  relight::Run run_;
  std::minstd_rand random_;
  std::string blob_ = std::string(place_.rank + 1, 'x');
  const int64_t width_ = flags_.Number("width", 1000);
  const int64_t own_width_ = flags_.Number("large") == place_.rank ? 1'000'000 : 100;
  float* const weights_ = Floats(width_);
  float* const own_ = Floats(own_width_);
  float* const base_ = Floats(width_);
  float* const head_ = Floats(1);  // Tracked as frozen, but it changes from the step `frozen` on.
  float own_base_ = place_.rank;
};

}  // namespace

int main(int argc, char** argv) try {
  const Flags flags(argc, argv);
  const Place place = JoinPeers(flags);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (flags.Number("small_gpu") == place.rank) setenv("FAKE_GPU_BYTES", "100000000", 1);
  Trainer(flags, place).Train();
  LeavePeers();
} catch (const relight::Error& error) {
  std::fprintf(stderr, "relight: %s\n", error.what());
  return error.exit_code();
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "RuntimeError: %s\n", error.what());
  return 1;
}
