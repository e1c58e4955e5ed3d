// Runs of one program that would share a directory or a mirror each get a place in it.
#pragma once

#include <string>

#include "absl/time/time.h"
#include "checkpoint/fs/file_system.h"
#include "proto/control.pb.h"

namespace relight {

// `folder` itself for 1, and then FOLDER/run-2 and so on. Empty if `folder` is.
std::string PlaceIn(const std::string& folder, int number);

// `options`, with the directory and the mirror of `place`.
pb::Options Placed(pb::Options options, const pb::Place& place);

// Whether it is the first in both folders whatever they hold, so that FindPlace need not look.
bool IsPlain(const pb::PlaceRequest& request);

// In each folder, the first place that an earlier command gave a run of this name, or else the
// first that holds no other's. So a program may pass by the runs that it knows to be done. Leaves
// `has_state` unset, and writes nothing.
pb::Place FindPlace(FileSystem& fs, const pb::PlaceRequest& request, absl::Time now);

}  // namespace relight
