#pragma once

#include <cstdint>
#include <map>
#include <string>

// Arguments of the form NAME=VALUE.
class Flags {
 public:
  Flags(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string argument = argv[i];
      const size_t equals = argument.find('=');
      values_[argument.substr(0, equals)] =
          equals == std::string::npos ? "1" : argument.substr(equals + 1);
    }
  }

  bool Has(const std::string& name) const { return values_.count(name) != 0; }
  std::string Text(const std::string& name) const { return Has(name) ? values_.at(name) : ""; }
  int64_t Number(const std::string& name, int64_t otherwise = -1) const {
    return Has(name) ? std::stoll(values_.at(name)) : otherwise;
  }
  const std::map<std::string, std::string>& all() const { return values_; }

 private:
  std::map<std::string, std::string> values_;
};
