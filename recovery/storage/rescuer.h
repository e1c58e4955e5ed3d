// Has the state of a worker whose context has died copied out of its own memory.
#pragma once

#include <cstdint>
#include <vector>

#include "recovery/storage/saver.h"

namespace relight {

// The state ends up as a held slot or a checkpoint, or is lost with one line. For the loop's
// thread.
class Rescuer {
 public:
  Rescuer(EventLoop& loop, Console& console, const RunContext& run, HeldSlots& slots, Saver& saver)
      : console_(console), run_(run), slots_(slots), saver_(saver), helper_(loop, console) {}

  void Hold(const pb::FromWorker::HoldRecords& records, std::vector<UniqueFd> descriptors);
  // For a worker that has reported `fault`, and waits until it is let go. Acts once.
  void Start(const pb::Fault& fault);
  // Lets the worker go, and closes all that is held for it.
  void Forget();
  bool running() const { return helper_.running(); }

 private:
  void Finish(const pb::HelperReply& reply);

  Console& console_;
  const RunContext& run_;
  HeldSlots& slots_;
  Saver& saver_;
  HelperCall helper_;
  pb::FromWorker::HoldRecords records_;
  std::vector<UniqueFd> descriptors_;
  UniqueFd reserve_;
  uint64_t rescued_ = 0;  // Also their ids, which are below those that workers give.
};

}  // namespace relight
