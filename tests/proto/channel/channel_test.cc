// What a machine with very many ranks asks of the sockets.
#include "proto/channel/channel.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

#include "proto/state.pb.h"
#include "tests/support/testing.h"

namespace relight::test {
namespace {

TEST(Channel, AMessageCarriesAnyNumberOfDescriptorsInOrder) {
  const auto [sender, receiver] = Must(Channel::Pair());
  for (const size_t count : {253, 254, 507, 0}) {
    std::vector<int> numbered(count);
    for (size_t i = 0; i < count; ++i) numbered[i] = eventfd(i + 1, EFD_CLOEXEC);
    pb::StateId message;
    message.set_step(count);
    EXPECT_OK(sender.Send(message, numbered));
    for (const int descriptor : numbered) close(descriptor);

    message.Clear();
    std::vector<UniqueFd> received;
    EXPECT_OK(receiver.Receive(message, &received));
    EXPECT_EQ(message.step(), count);
    ASSERT_EQ(received.size(), count);
    for (size_t i = 0; i < count; ++i) {
      eventfd_t number = 0;
      eventfd_read(received[i].get(), &number);
      ASSERT_EQ(number, i + 1);
    }
  }
}

TEST(Listener, ServesMoreWorkersThanTheSoftLimitOnDescriptorsAllows) {
  constexpr int kWorkers = 100;
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = kWorkers + 50;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);

  const Listener listener = Must(Listener::Create());
  std::vector<Channel> ends;
  ends.reserve(2 * kWorkers);
  // All wait at once, as when a launcher starts them together.
  for (int i = 0; i < kWorkers; ++i) ends.push_back(Must(Channel::Connect(listener.name())));
  for (int i = 0; i < kWorkers; ++i) ends.push_back(Must(listener.Accept()));
}

}  // namespace
}  // namespace relight::test
