#include "base/error.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace relight {

// Abseil's own codes cannot tell these kinds: it also gives them to errors of the system.
constexpr std::string_view kPayload = "relight/kind";

ErrorKind ErrorKindOf(const absl::Status& status) {
  if (status.ok()) return ErrorKind::kNone;
  if (const auto payload = status.GetPayload(kPayload))
    return static_cast<ErrorKind>((*payload)[0]);
  const bool damaged = absl::IsDataLoss(status) || absl::IsNotFound(status);
  return damaged ? ErrorKind::kDamaged : ErrorKind::kUnavailable;
}

absl::Status MakeError(ErrorKind kind, std::string_view message) {
  if (kind == ErrorKind::kDamaged) return absl::DataLossError(message);
  if (kind < ErrorKind::kMismatched || kind > ErrorKind::kInterrupted) {
    return absl::UnknownError(message);
  }
  absl::Status status = absl::FailedPreconditionError(message);
  status.SetPayload(kPayload, absl::Cord(std::string(1, static_cast<char>(kind))));
  return status;
}

absl::Status MismatchError(std::string_view message) {
  return MakeError(ErrorKind::kMismatched, message);
}

absl::Status NoGoodStateError(std::string_view message) {
  return MakeError(ErrorKind::kNoGoodState, message);
}

absl::Status MisuseError(std::string_view message) {
  return MakeError(ErrorKind::kMisuse, message);
}

absl::Status EnvironmentError(std::string_view message) {
  return MakeError(ErrorKind::kEnvironment, message);
}

absl::Status StorageError(std::string_view message) {
  return MakeError(ErrorKind::kStorage, message);
}

bool ConcernsOneCopy(const absl::Status& status) {
  return IsDamage(status) || ErrorKindOf(status) == ErrorKind::kUnavailable;
}

absl::Status Escalate(absl::Status status, ErrorKind kind, std::string_view context) {
  if (!ConcernsOneCopy(status)) return status;
  return MakeError(kind, absl::StrCat(context, status.message()));
}

}  // namespace relight
