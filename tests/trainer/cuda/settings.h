// The trainer's command line: words of the form NAME or NAME=NUMBER.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace relight::test {

class Settings {
 public:
  Settings(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const size_t equals = word.find('=');
      const int64_t number = equals == std::string::npos ? 1 : std::stoll(word.substr(equals + 1));
      words_.emplace(word.substr(0, equals), number);
    }
  }

  bool Has(const std::string& name) const { return words_.count(name) > 0; }

  // Whether one of the words is NAME=NUMBER.
  bool Has(const std::string& name, int64_t number) const {
    for (auto [word, end] = words_.equal_range(name); word != end; ++word) {
      if (word->second == number) return true;
    }
    return false;
  }

  int64_t Number(const std::string& name, int64_t otherwise) const {
    const auto word = words_.find(name);
    return word == words_.end() ? otherwise : word->second;
  }

 private:
  std::multimap<std::string, int64_t> words_;
};

}  // namespace relight::test
