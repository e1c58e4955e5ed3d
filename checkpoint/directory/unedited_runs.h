// The run of an unedited script lasts until its command exits 0. Nobody has asked for its state.
#pragma once

#include <string>

#include "checkpoint/fs/file_system.h"
#include "proto/options.pb.h"

namespace relight {

// Whether the directory or the mirror holds a run that the script with this digest must not
// continue, since it has ended or is another script's. It can hang on a bad mirror.
bool MustStartOver(FileSystem& fs, const pb::Options& options, const std::string& digest);

// If `root` holds a run of this digest that has ended, deletes the checkpoints that no option has
// kept.
absl::Status DiscardIfEnded(FileSystem& fs, const std::string& root, const std::string& digest);

}  // namespace relight
