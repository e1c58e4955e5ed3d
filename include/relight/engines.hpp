// Part of relight.hpp. Gives the ranks that a job has gained random streams of their own.
#ifndef RELIGHT_ENGINES_HPP_
#define RELIGHT_ENGINES_HPP_

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace relight::internal {

template <typename T, typename = void>
inline constexpr bool kIsEngine = false;
template <typename T>
inline constexpr bool
    kIsEngine<T, std::void_t<decltype(std::declval<T&>().seed(std::declval<std::seed_seq&>())),
                             decltype(uint64_t{std::declval<T&>()()})>> = true;

// The tracked random engines. A new rank begins as a copy of an old one, and would draw as it does.
class Engines {
 public:
  using Minimum = std::function<void(int64_t* values, size_t count)>;

  // `peek` gives a number that stands for the next draws, and draws nothing.
  void Add(const std::string& name, std::function<uint64_t()> peek,
           std::function<void(std::seed_seq&)> seed) {
    engines_[name] = {[peek = std::move(peek)] { return static_cast<int64_t>(peek() >> 1); },
                      std::move(seed)};
  }
  template <typename T>
  void Add(const std::string& name, T& engine) {
    const auto peek = [&engine] {
      T copy = engine;
      const uint64_t first = copy();
      return first * 0x9e3779b97f4a7c15 + copy();
    };
    Add(name, peek, [&engine](std::seed_seq& seeds) { engine.seed(seeds); });
  }
  void Remove(const std::string& name) { engines_.erase(name); }

  // Until the restore, they are as the program has seeded them.
  void NoteSeeds() {
    for (auto& [name, engine] : engines_) engine.at_first = engine.peek();
  }

  // On every rank, after a restore into more ranks. An engine that all ranks had in common stays
  // so. A lone process cannot show that, so then the program's own seeds do.
  void SetApart(int rank, int saved_ranks, const Minimum& minimum) {
    const auto count = static_cast<int64_t>(engines_.size());
    const bool comparable = AreCommon({count}, minimum)[0] && count > 0;
    std::vector<int64_t> draws;
    draws.reserve(engines_.size());
    for (auto& [name, engine] : engines_) {
      draws.push_back(saved_ranks > 1 ? engine.peek() : engine.at_first);
    }
    const std::vector<bool> common =
        comparable ? AreCommon(draws, minimum) : std::vector<bool>(draws.size());
    size_t next = 0;
    for (auto& [name, engine] : engines_) {
      if (common[next++] || rank < saved_ranks) continue;
      const int64_t draw = engine.peek();
      std::seed_seq seeds{draw, draw >> 32, int64_t{rank}};
      engine.seed(seeds);
    }
  }

 private:
  struct Engine {
    std::function<int64_t()> peek;  // Never negative.
    std::function<void(std::seed_seq&)> seed;
    int64_t at_first = 0;
  };

  static std::vector<bool> AreCommon(const std::vector<int64_t>& values, const Minimum& minimum) {
    std::vector<int64_t> bounds;
    for (const int64_t value : values) bounds.insert(bounds.end(), {value, -value});
    minimum(bounds.data(), bounds.size());
    std::vector<bool> common(values.size());
    for (size_t i = 0; i < values.size(); ++i) common[i] = bounds[2 * i] == -bounds[2 * i + 1];
    return common;
  }

  std::map<std::string, Engine> engines_;
};

}  // namespace relight::internal

#endif  // RELIGHT_ENGINES_HPP_
