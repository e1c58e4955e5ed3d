// Undoes the form that a log was saved in: UTF-16, or a Jupyter notebook.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "recovery/classify/classifier.h"

namespace relight {

// Gives a file's next bytes, cut anywhere, and none at its end. They last until the next call.
using ReadPiece = absl::FunctionRef<std::string_view()>;

// Of a notebook it feeds what the cells printed, and neither their source nor their images.
// DataLoss if the notebook is damaged or cut short; the outputs that could be found were fed.
absl::Status FeedSavedLog(ReadPiece read, LogClassifier& classifier);

}  // namespace relight
