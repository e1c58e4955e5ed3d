#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "bench/training/job.h"
#include "proto/journal/journal.pb.h"

namespace relight::bench {

// Values in one unit.
using Samples = std::vector<double>;

// One job, run in a process of its own, and what it left behind.
class Trial {
 public:
  // Returns once the job is done and its whole process tree is gone. Throws if it fails or takes
  // too long. `options` are Relight's, as environment variables. Worker output and the journal go
  // to stderr.
  Trial(const std::string& scratch, const Job& job,
        const std::map<std::string, std::string>& options = {});

  double launch_time() const { return launch_time_; }
  const std::vector<pb::Event>& journal() const { return journal_; }
  const std::vector<Record>& records(Record::Kind kind) const { return records_.at(kind); }

  // Of the steps from `begin` up to `end`. Throws if there are none.
  Samples Values(Record::Kind kind, int64_t begin = 0,
                 int64_t end = std::numeric_limits<int64_t>::max()) const;

 private:
  double launch_time_ = 0;
  std::vector<pb::Event> journal_;
  std::map<Record::Kind, std::vector<Record>> records_;
};

}  // namespace relight::bench
