// The rescued snapshot of a Plan. It fills GPU memory that the trainer is about to need.
#pragma once

#include <memory>

#include "runtime/link/link.h"
#include "runtime/slots/slot.h"

namespace relight {

// Does nothing if the Plan has none. For the training thread.
class RescuedSlot {
 public:
  explicit RescuedSlot(Link& link) : link_(link) {}

  void Find(const Slots& slots);
  // Takes it out of `slots`, where no later snapshot may use it.
  void TakeOutOf(Slots& slots);
  // Has the supervisor let go, so that each piece is freed as this process releases it.
  absl::Status Claim();
  // The slot stays, but nothing can be read from its GPU memory.
  absl::Status Free();

  const Slot* get() const { return slot_; }

 private:
  Link& link_;
  Slot* slot_ = nullptr;
  std::unique_ptr<Slot> owned_;
  bool claimed_ = false;
  bool freed_ = false;
};

}  // namespace relight
