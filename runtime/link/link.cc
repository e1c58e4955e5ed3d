#include "runtime/link/link.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/status_macros.h"
#include "proto/channel/channel.h"

namespace relight {
namespace {

std::atomic<Link*> current = nullptr;

}  // namespace

Link* Link::Current() { return current.load(); }

absl::StatusOr<Link*> Link::Get() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (Link* link = Current()) return link;

  std::unique_ptr<Link> link;
  if (const char* socket = std::getenv(kSocketVariable); socket != nullptr && *socket != '\0') {
    ASSIGN_OR_RETURN(link, ConnectToSupervisor(socket));
  } else {
    link = MakeStandaloneLink();
  }
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] {
    if (Link* inherited = current.exchange(nullptr)) inherited->CloseAfterFork();
  });
  current = link.release();
  return Current();
}

}  // namespace relight
