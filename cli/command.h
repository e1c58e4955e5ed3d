// How a subcommand joins `relight`.
#pragma once

#include <map>

namespace CLI {
class App;
}

namespace relight {

// Define one at namespace scope, in a library with `alwayslink`.
class Command {
 public:
  // Adds a subcommand to `app`, whose callback sets `exit_code`.
  using Add = void (*)(CLI::App& app, int& exit_code);

  // `place` orders the list in --help.
  Command(int place, Add add) { All().emplace(place, add); }

  static std::multimap<int, Add>& All() {
    static std::multimap<int, Add> all;
    return all;
  }
};

}  // namespace relight
