#include "recovery/classify/kinds.h"

#include "absl/strings/ascii.h"

namespace relight {

std::string KindName(pb::FailureKind kind) {
  return kind == pb::NO_FAILURE ? "none" : absl::AsciiStrToLower(pb::FailureKind_Name(kind));
}

std::string_view AdviceFor(pb::FailureKind kind) {
  switch (kind) {
    case pb::CONTEXT_FAULT:
      return "A kernel fault killed the CUDA context; only a new process can go on. If it comes "
             "back, it is a bug or a version mismatch: rerun with CUDA_LAUNCH_BLOCKING=1 or under "
             "compute-sanitizer to find the kernel, and run `relight doctor`.";
    case pb::LIBRARY_FAILURE:
      return "A CUDA library failed without saying why, which often hides an earlier kernel fault, "
             "a full GPU or mismatched versions. Restart; if it comes back, rerun with "
             "CUDA_LAUNCH_BLOCKING=1, try a smaller batch, and run `relight doctor`.";
    case pb::COMMUNICATION:
      return "This process lost a peer. Look for the first failure in the other ranks' logs, then "
             "restart all ranks. NCCL_DEBUG=INFO shows network trouble.";
    case pb::HANG:
      return "The run stopped making progress. Restart it; if it stops at the same place, see "
             "what it waits for there. `relight run` keeps each thread's stack beside its log. If "
             "the pause was legitimate, raise the timeout.";
    case pb::CRASH:
      return "Native code crashed. Restart; if it comes back, read the stack that `relight "
             "run` keeps beside its log, or get one with gdb, and run `relight doctor` to look "
             "for mismatched libraries.";
    case pb::KILLED:
      return "Something outside ended the process: a scheduler, a user or the kernel's "
             "out-of-memory killer. Check `dmesg` and the scheduler's records, then resume from "
             "the last checkpoint.";
    case pb::NON_FINITE:
      return "NaN or infinity appeared. Go back to an earlier state; if it comes back, lower the "
             "learning rate, clip gradients, prefer bfloat16 to float16, and check that batch.";
    case pb::CORRUPTION:
      return "A step gave other bits than its repeats did, with no error. Resume on another GPU. "
             "If it comes back there, look for a race or a stray write with compute-sanitizer, "
             "and for state that a step changes but that is not tracked.";
    case pb::BAD_STEP:
      return "The trainer has rejected this step each time. Check its batch, lower the learning "
             "rate, or give --skip-budget, which leaves out a step that is rejected in its body.";
    case pb::DEVICE_ASSERT:
      return "An assertion failed in a kernel, usually an index or a label out of range. It will "
             "fail again on the same data: check labels against the number of classes and token "
             "ids against the embedding's size. CUDA_LAUNCH_BLOCKING=1 shows the call.";
    case pb::DEVICE_OOM:
      return "The GPU ran out of memory. Use a smaller batch with gradient accumulation, mixed "
             "precision or activation checkpointing, and look for other processes in nvidia-smi.";
    case pb::HOST_OOM:
      return "The machine ran out of main memory. Use fewer loader workers, keep less data in "
             "memory, or ask for more RAM.";
    case pb::STORAGE:
      return "A disk or a mount failed. Check free space, quota and mounts, then resume. The file "
             "that was being written may be cut short.";
    case pb::HARDWARE:
      return "The GPU or its link reported a hardware fault. Check `nvidia-smi -q` and the Xid "
             "lines in `dmesg`, and resume on another GPU or machine.";
    case pb::ENVIRONMENT:
      return "The driver, the libraries and the GPU do not fit together, and a restart will not "
             "change that. Run `relight doctor` to see which to change.";
    case pb::USER_ERROR:
      return "The program failed by itself, and a restart would fail the same way. Fix the error "
             "that it printed.";
    default:
      return "The log shows no failure. If the run did stop, it was ended without a word: check "
             "its exit code, `dmesg` and the scheduler's records.";
  }
}

}  // namespace relight
