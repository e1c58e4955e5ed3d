// What the test trainer is to do: its arguments NAME or NAME=VALUE, of which the last counts, and
// its variables TRAINER_NAME=VALUE. Each file lists the flags that it reads.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace relight::test {

// Set at the start of main, and constant from then on.
inline std::map<std::string, std::string> flags;
inline int own_rank = 0;

inline bool Has(const std::string& name) { return flags.count(name) != 0; }
inline std::string Text(const std::string& name, const std::string& otherwise = "") {
  return Has(name) ? flags.at(name) : otherwise;
}
inline int64_t Number(const std::string& name, int64_t otherwise = -1) {
  return Has(name) ? std::stoll(flags.at(name)) : otherwise;
}
inline int AttemptNumber() {
  const char* attempt = std::getenv("RELIGHT_ATTEMPT");
  return attempt != nullptr ? std::stoi(attempt) : 1;
}

inline void Print(const std::string& line) {
  if (Has("ranks")) std::printf("rank %d ", own_rank);
  std::printf("%s\n", line.c_str());
}

// Whether NAME=STEP[,STEP...][:RANK[+RANK...]] lists this step and this rank.
inline bool At(const std::string& name, int64_t step) {
  if (!Has(name)) return false;
  const std::string value = Text(name);
  const size_t colon = value.find(':');
  const std::string steps = "," + value.substr(0, colon) + ",";
  return steps.find("," + std::to_string(step) + ",") != steps.npos &&
         (colon == value.npos || value.find(std::to_string(own_rank), colon) != value.npos);
}

// The file that proves that a rank has planted the fault `name`.
inline std::string ProofOf(const std::string& name, int rank) {
  return Text("dir", "run") + "." + name + "." + std::to_string(rank);
}

// True the first time that any attempt of this run asks.
inline bool FirstTime(const std::string& name) {
  const int proof = open(ProofOf(name, own_rank).c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600);
  if (proof >= 0) Print("planted " + name);
  return proof >= 0 && close(proof) == 0;
}

inline bool OnceAt(const std::string& name, int64_t step) {
  return At(name, step) && FirstTime(name);
}

}  // namespace relight::test
