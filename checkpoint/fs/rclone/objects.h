// Reads and writes single files at addresses, as streams.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "checkpoint/fs/rclone/listings.h"

namespace relight {

// Fast if it is read in order. A download that breaks off is Unavailable, and never damage.
absl::StatusOr<std::unique_ptr<ReadableFile>> OpenObject(Listings& listings,
                                                         const std::string& address);

// Downloads the small ones among `addresses` side by side, for `listings` to keep.
void FetchTogether(Listings& listings, const std::vector<std::string>& addresses);

// It replaces what is there at SyncAndClose. That succeeds once the store has confirmed the size
// and, if it keeps one, the checksum.
absl::StatusOr<std::unique_ptr<WritableFile>> CreateObject(Listings& listings,
                                                           const std::string& address,
                                                           uint64_t expected_bytes);

}  // namespace relight
