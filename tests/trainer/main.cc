// A trainer for the runtime's tests, with each kind of loop. It prints "step N" as it begins one if
// it is `chatty`, and ends with its digest.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "tests/trainer/faults.h"
#include "tests/trainer/model.h"

namespace {

class Trainer {
 public:
  Trainer(const Flags& flags, const relight::Options& options)
      : flags_(flags),
        machine_(flags.Has("gpu")),
        run_(std::in_place, flags.Text("dir"), machine_.stream(), options),
        model_(flags, machine_, *run_) {
    run_->OnRestore([](int64_t step) { std::printf("restored %ld\n", step); });
    if (flags.Has("ask_late")) relight::WillResume(flags.Text("dir"));
    if (relight::IsStandby()) model_.Step(-1);
  }

  ~Trainer() { run_.reset(); }  // While the model is still there.

  // False if it gave up.
  bool Train(int64_t total) {
    const std::string loop = flags_.Text("loop");
    if (loop == "own") {
      for (int64_t step = run_->Restore(); step < total; step = run_->StepDone()) Step(step);
      if (!flags_.Has("no_finish")) run_->Finish();
    } else if (loop == "epochs") {
      TrainInEpochs();
    } else if (loop == "steered") {
      TrainAsTrackedValuesSay();
    } else if (loop == "bare_epochs") {
      for (const int64_t epoch : run_->Epochs(total)) Step(epoch);
    } else {
      for (const int64_t step : run_->Steps(total)) {
        if (GivesUpHalfway(step)) return false;
        Step(step);
        if (step == flags_.Number("break")) break;
      }
    }
    std::printf("after the loop at %ld\n", run_->step());
    if (flags_.Has("crash_after") && FirstTime(flags_, "crash_after")) raise(SIGSEGV);
    std::printf("digest %s\n", run_->Digest().c_str());
    return true;
  }

 private:
  bool GivesUpHalfway(int64_t step) {
    if (step != flags_.Number("give_up") || !FirstTime(flags_, "give_up")) return false;
    model_.Stir(5);
    return true;
  }

  void Step(int64_t input) {
    const int64_t step = run_->step();
    if (flags_.Has("chatty")) std::printf("step %ld\n", step);
    CauseMishaps(flags_, machine_, step);
    model_.Step(input);
    if (step + 1 == flags_.Number("save")) run_->Save();
    if (flags_.Has("best") && step % 10 == 9) {
      run_->Metric("loss", std::abs(step + 1 - flags_.Number("best")));
    }
  }

  // An epoch has 7 steps in its first inner loop, and 3 in its second, which it leaves early.
  void TrainInEpochs() {
    for (const int64_t epoch : run_->Epochs(flags_.Number("epochs", 6))) {
      model_.Stir(1);
      for (const int64_t batch : run_->Batches(7)) Step(epoch * 100 + batch);
      model_.Stir(2);
      for (const int64_t batch : run_->Batches(5)) {
        Step(epoch * 100 + 50 + batch);
        if (batch == 2) break;
      }
      model_.Stir(3);
      if (epoch == flags_.Number("crash_validating") && FirstTime(flags_, "crash_validating")) {
        raise(SIGSEGV);
      }
      if (epoch == flags_.Number("break")) break;
    }
  }

  // Epochs of 3 inner loops with 2, 4 and then 6 batches, one of which throws.
  void TrainAsTrackedValuesSay() {
    run_->Track("epochs_begun", epochs_begun_);
    run_->Track("shard", shard_);
    for ([[maybe_unused]] const int64_t epoch : run_->Epochs(10)) {
      if (++epochs_begun_ > 3) break;
      for (shard_ = 0; shard_ < 3; ++shard_) {
        try {
          for (const int64_t batch : run_->Batches(2 * epochs_begun_)) {
            if (shard_ == 1 && batch == 5) throw std::runtime_error("a bad batch");
            Step(batch);
          }
        } catch (const std::runtime_error&) {
          model_.Stir(4);
        }
      }
    }
  }

  const Flags& flags_;
  int epochs_begun_ = 0;
  int shard_ = 0;
  const Machine machine_;
  std::optional<relight::Run> run_;
  Model model_;
};

}  // namespace

int main(int argc, char** argv) {
  const Flags flags(argc, argv);
  if (!flags.Has("alone")) relight::Supervise(argc, argv);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (flags.Has("ask")) std::printf("will resume: %d\n", relight::WillResume(flags.Text("dir")));

  relight::Options options;
  options.fingerprint = flags.Text("fingerprint");
  for (const auto& [name, value] : flags.all()) {
    if (name.rfind("--", 0) == 0) options.Set(name.substr(2), value);
  }
  if (flags.Has("first_steps")) Trainer(flags, options).Train(flags.Number("first_steps"));
  return Trainer(flags, options).Train(flags.Number("steps", 60)) ? 0 : flags.Number("exit", 1);
}
