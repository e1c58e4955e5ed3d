#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace relight {

// Starts a thread that takes none of the trainer's signals. `name` has at most 15 characters.
template <typename Function>
std::thread StartThread(const char* name, Function function) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([name, function = std::move(function)]() mutable {
    pthread_setname_np(pthread_self(), name);
    function();
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace relight
