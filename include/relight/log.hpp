// A log file that holds each step's lines once, however often the step runs.
//
//   relight::Log log(run, "loss.csv");
//   log << "step,loss\n";
//   for (int64_t step : run.Steps(total)) log << step << ',' << TrainStep(step) << '\n';
#ifndef RELIGHT_LOG_HPP_
#define RELIGHT_LOG_HPP_

#include <cstdio>
#include <ostream>
#include <streambuf>
#include <string>

#include "relight/relight.hpp"

namespace relight {

// Open it before the loop. What is written until then is the header, which a resume leaves out.
// It needs no flush, and may outlive its run.
class Log : public std::ostream {
 public:
  Log(Run& run, const std::string& path) : std::ostream(nullptr) {
    internal::ThrowIfFailed(relight_log_open(run.handle(), path.c_str(), &sink_.log));
    rdbuf(&sink_);
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() override { relight_log_close(sink_.log); }

  // For fprintf, in any order with <<. The Log closes it.
  std::FILE* file() const { return relight_log_file(sink_.log); }

 private:
  // With no buffer, since the library must know at each boundary what has been written.
  struct Sink : std::streambuf {
    relight_log* log = nullptr;

   protected:
    std::streamsize xsputn(const char* text, std::streamsize length) override {
      return relight_log_write(log, text, static_cast<size_t>(length)) == 0 ? length : 0;
    }
    int_type overflow(int_type next) override {
      if (next == traits_type::eof()) return 0;
      const char one = traits_type::to_char_type(next);
      return xsputn(&one, 1) == 1 ? next : traits_type::eof();
    }
  };

  Sink sink_;
};

}  // namespace relight

#endif  // RELIGHT_LOG_HPP_
