#include "bench/training/job.h"

#include <fstream>
#include <stdexcept>

#include "base/monotonic.h"

namespace relight::bench {
namespace {

template <typename T>
void Append(const std::string& path, const T& value) {
  std::ofstream file(path, std::ios::binary | std::ios::app);
  if (!file.write(reinterpret_cast<const char*>(&value), sizeof value).flush()) {
    throw std::runtime_error("cannot write " + path);
  }
}

template <typename T>
std::vector<T> ReadAll(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<T> values;
  for (T value{}; file.read(reinterpret_cast<char*>(&value), sizeof value);)
    values.push_back(value);
  return values;
}

}  // namespace

double Now() { return MonotonicNanos() * 1e-9; }

void WriteJob(const std::string& folder, const Job& job) { Append(folder + "/job", job); }

Job ReadJob(const std::string& folder) { return ReadAll<Job>(folder + "/job").at(0); }

void AppendRecord(const std::string& folder, Record::Kind kind, int64_t step, double value) {
  const Record record{kind, step, value, Now()};
  Append(folder + "/records-" + std::to_string(kind), record);
}

std::vector<Record> ReadRecords(const std::string& folder, Record::Kind kind) {
  return ReadAll<Record>(folder + "/records-" + std::to_string(kind));
}

}  // namespace relight::bench
