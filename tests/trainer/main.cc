// The one trainer of the tests, with each kind of loop. It ends by printing its digest.
//
//   dir=PATH, steps=N, loop=KIND, fingerprint=TEXT, --SETTING=VALUE    its run
//   earlier=PATH,..., earlier_steps=N    the runs before that one, each of which adds 1 to the gain
//   crash_between                        once after each of those
//   alone, ranks=N                       with no supervisor; as a job (see peers.h)
//   around=catch|exit|thread|hang        what a clean stop must unwind
//   chatty, quiet, announce, log         what else it prints
//   csv=PATH, one_csv                    a tracked log for each rank, or one for all
//   save, best, omit, break, give_up     what it does in a step, each =STEP
//   meanwhile=CODE                       shell code for step 3 of the first attempt
//   sum                                  prints a sum of its gain instead: see StartUp
#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <optional>
#include <sstream>
#include <thread>

#include "relight/log.hpp"
#include "tests/trainer/faults.h"
#include "tests/trainer/peers.h"

namespace relight::test {
namespace {

void Mention(const std::string& what, int64_t step) {
  if (!Has("quiet")) Print(what + " " + std::to_string(step));
}

// It reaches the file only if the program ends in good order.
std::ofstream OpenLog() {
  return Has("log") ? std::ofstream("log", std::ios::app) : std::ofstream();
}

class Trainer {
 public:
  Trainer(const std::string& dir, int gain) : gain_(gain), run_(dir, model_->stream(), Settings()) {
    model_->Track(run_);
    if (Has("sum")) run_.Track("sum", sum_);
    run_.OnRestore([](int64_t step) {
      if (Number("die_restoring_in") == AttemptNumber()) std::_Exit(5);
      Mention("restored", step);
    });
    if (Has("csv")) {
      const bool per_rank = Has("ranks") && !Has("one_csv");
      csv_.emplace(run_, Text("csv") + (per_rank ? std::to_string(own_rank) : "")) << "header\n";
    }
    if (Has("ask_late")) WillResume(dir);
    if (!IsStandby()) return;
    model_->Step(1);
    WriteRow("warm-up", 0);
    model_->Wait();
    std::ofstream("standby.partial") << getpid();
    std::rename("standby.partial", "standby");
  }

  // False if it gave up.
  bool Train(int64_t total) {
    const std::string loop = Text("loop");
    if (loop == "own") {
      for (int64_t step = run_.Restore(); step < total; step = run_.StepDone()) Step(step);
      if (!Has("no_finish")) run_.Finish();
    } else if (loop == "epochs") {
      TrainInEpochs();
    } else if (loop == "steered") {
      TrainAsTrackedValuesSay();
    } else if (loop == "bare_epochs") {
      for (const int64_t epoch : run_.Epochs(total)) Step(epoch);
    } else {
      for (const int64_t step : run_.Steps(total)) {
        if (OnceAt("give_up", step)) return model_->Stir(5), false;
        Step(step);
        if (At("break", step) || At("break_after", untracked_steps_)) break;
      }
    }
    Mention("after the loop at", run_.step());
    WriteRow("end", run_.step());
    if (OnceAt("crash_after", run_.step())) raise(SIGSEGV);
    if (Has("ranks")) Mention("collectives", collectives_);
    Print(Has("sum") ? std::to_string(sum_) : "digest " + model_->Digest());
    return true;
  }

 private:
  Options Settings() {
    Options options;
    options.fingerprint = Text("fingerprint");
    for (const auto& [name, value] : flags) {
      if (name.rfind("--", 0) == 0) options.Set(name.substr(2), value);
    }
    if (!Has("ranks")) return options;
    // The rank and the size come from the launcher's variables.
    options.minimum = [this](int64_t* values, size_t count) {
      ++collectives_;
      Least(-1 - static_cast<int64_t>(count), values, count);
    };
    return options;
  }

  // In both ways, and with a time that no second run repeats.
  void WriteRow(const char* what, int64_t number) {
    if (!csv_) return;
    std::fprintf(csv_->file(), "%s %d", what, static_cast<int>(number));
    *csv_ << ',' << std::chrono::steady_clock::now().time_since_epoch().count() << '\n';
  }

  void Step(int64_t input) {
    const int64_t step = run_.step();
    if (Has("chatty")) Mention(IsRepeat() ? "repeat" : "step", step);
    log_ << step;
    WriteRow("step", step);
    if (At("omit", step)) return model_->Omit();
    if (untracked_steps_++ != step && Has("cannot_resume")) {
      std::fputs("index out of range\n", stderr);
      std::exit(3);
    }
    if (Has("meanwhile") && step == 3 && AttemptNumber() == 1) {
      // NOLINTNEXTLINE(bugprone-command-processor): the test gives shell code.
      if (std::system(Text("meanwhile").c_str()) != 0) std::exit(1);
    }
    PlantFaults(*model_, step);
    if (Has("host_us")) usleep(Number("host_us"));
    model_->Step(input);
    sum_ += gain_;
    if (At("save", step + 1)) run_.Save();
    if (Has("best") && step % 10 == 9) run_.Metric("loss", std::abs(step + 1 - Number("best")));
  }

  // An epoch has 7 steps in its first inner loop, and 3 in its second, which it leaves early.
  void TrainInEpochs() {
    for (const int64_t epoch : run_.Epochs(Number("epochs", 6))) {
      model_->Stir(1);
      WriteRow("epoch", epoch);
      for (const int64_t batch : run_.Batches(7)) Step(epoch * 100 + batch);
      model_->Stir(2);
      WriteRow("half", epoch);
      for (const int64_t batch : run_.Batches(5)) {
        Step(epoch * 100 + 50 + batch);
        if (batch == 2) break;
      }
      model_->Stir(SumOfPeers(1'000'000 + epoch, 3));  // As a validation would.
      if (OnceAt("crash_validating", epoch)) raise(SIGSEGV);
      if (At("break", epoch)) break;
    }
  }

  // Epochs of 3 inner loops with 2, 4 and then 6 batches, one of which throws.
  void TrainAsTrackedValuesSay() {
    run_.Track("epochs_begun", epochs_begun_);
    run_.Track("shard", shard_);
    for ([[maybe_unused]] const int64_t epoch : run_.Epochs(10)) {
      if (++epochs_begun_ > 3) break;
      for (shard_ = 0; shard_ < 3; ++shard_) {
        try {
          for (const int64_t batch : run_.Batches(2 * epochs_begun_)) {
            if (shard_ == 1 && batch == 5) throw std::runtime_error("a bad batch");
            Step(batch);
          }
        } catch (const std::runtime_error&) {
          model_->Stir(4);
        }
      }
    }
  }

  const int gain_;
  std::ofstream log_ = OpenLog();
  std::optional<Log> csv_;
  int sum_ = 0;
  int epochs_begun_ = 0;
  int shard_ = 0;
  int64_t untracked_steps_ = 0;
  int64_t collectives_ = 0;
  const std::unique_ptr<Model> model_ = NewModel();
  Run run_;  // Last, so that it ends while all that it tracks is still there.
};

// Through the C ABI alone, which unwinds nothing.
int TrainAsInC(const std::string& dir) {
  static std::ofstream log = OpenLog();
  relight_run_options options{};
  options.size = sizeof options;
  options.dir = dir.c_str();
  relight_run* run = nullptr;
  int64_t step = 0;
  int more = 0;
  relight_run_open(&options, &run);
  for (relight_restore(run, 10, &step, &more); more != 0; relight_step_done(run, &step, &more)) {
    log << step;
    if (OnceAt("signal", step)) raise(SIGTERM);
  }
  relight_run_close(run);
  Print("digest none");
  return 0;
}

struct HangsWhenUnwound {
  ~HangsWhenUnwound() {
    if (Text("around") == "hang") Print("hanging");
    while (Text("around") == "hang") pause();
  }
};

void SetFlag(const std::string& word, bool lower) {
  std::string name = word.substr(0, word.find('='));
  if (lower) std::transform(name.begin(), name.end(), name.begin(), tolower);
  flags[name] = name.size() == word.size() ? "1" : word.substr(name.size() + 1);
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

// Calls Supervise, amid what programs do around it. Gives the gain: the digit at the end of its own
// executable, times each argument, times the number in input=FILE. That may be "-" for stdin, or
// "early" for stdin before Supervise. With `openmp` it prints how many processors it had and has.
int StartUp(int argc, char** argv) {
  const int processors = Processors();
  if (Has("openmp") && dlopen("libgomp.so.1", RTLD_NOW) == nullptr) std::exit(2);
  int gain = 0;
  if (Has("sum")) {
    gain = std::ifstream("/proc/self/exe").seekg(-1, std::ios::end).get() - '0';
    for (; argc > 1; --argc) gain *= std::stoi(std::exchange(argv[argc - 1], nullptr));
  }
  const std::string input = Text("input");
  if (input == "early") gain *= NumberIn(std::istream(std::cin.rdbuf()));

  if (!Has("alone")) Supervise(argc, argv);
  if (Has("openmp")) std::printf("%d %d ", processors, Processors());
  if (input == "-") gain *= NumberIn(std::istream(std::cin.rdbuf()));
  if (input[0] == '/') gain *= NumberIn(std::ifstream(input));
  return gain;
}

int TrainAll(int gain) {
  const std::string attempt = std::to_string(AttemptNumber());
  const std::string dir = Text("dir", "run") + (Has("dated") ? attempt : "");
  if (Has("announce")) {
    const char* dump = std::getenv("CUDA_COREDUMP_GENERATION_FLAGS");
    Print("attempt " + attempt + (WillResume(dir) ? " resumes" : " begins") +
          (dump == nullptr ? "" : std::string(" with ") + dump));
  }
  if (Has("standby_dies") && IsStandby()) return 5;
  if (Text("loop") == "c") return TrainAsInC(dir);
  const HangsWhenUnwound guard;
  const std::thread never_joined = Text("around") == "thread" ? std::thread(pause) : std::thread();
  if (Text("around") == "catch" || Text("around") == "exit") {
    try {
      Trainer(dir, gain).Train(Number("steps", 60));
    } catch (...) {
      if (Text("around") == "exit") std::exit(0);
    }
    Print("after the handler");
    return 0;
  }
  std::istringstream earlier(Text("earlier"));
  for (std::string name; std::getline(earlier, name, ',');) {
    Trainer(name, gain++).Train(Number("earlier_steps", 5));
    if (Has("crash_between") && FirstTime("crash_after_" + name)) raise(SIGSEGV);
  }
  return Trainer(dir, gain).Train(Number("steps", 60)) ? 0 : Number("give_up_code", 1);
}

// Ends as a rank in Python would, where an uncaught exception is no abort.
int TrainAsRank() try {
  own_rank = JoinPeers();
  if (Number("small_gpu") == own_rank) setenv("FAKE_GPU_BYTES", "100000000", 1);
  const int code = TrainAll(0);
  LeavePeers();
  return code;
} catch (const Error& error) {
  std::fprintf(stderr, "relight: %s\n", error.what());
  return error.exit_code();
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "RuntimeError: %s\n", error.what());
  return 1;
}

}  // namespace
}  // namespace relight::test

int main(int argc, char** argv) {
  using namespace relight::test;  // NOLINT(google-build-using-namespace)
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::strncmp(*variable, "TRAINER_", 8) == 0) SetFlag(*variable + 8, true);
  }
  for (int i = 1; i < argc; ++i) SetFlag(argv[i], false);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return Has("ranks") ? TrainAsRank() : TrainAll(StartUp(argc, argv));
}
