// Takes the outputs out of a saved Jupyter notebook.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

#include "recovery/classify/decoder.h"

namespace relight::classify {

// Of a notebook it passes on what the cells printed, and neither their source nor their images.
// Any other text passes unchanged. It scans the JSON itself, because a parser would hold each
// string whole and would reject a file that was cut short.
class NotebookFilter {
 public:
  void Feed(std::string_view text, TextSink sink);

 private:
  enum class State { kSniffing, kPlain, kStructure, kString, kEscape, kUnicode };

  // These two return what they did not take.
  std::string_view Sniff(std::string_view text, TextSink sink);
  std::string_view Scan(std::string_view text, TextSink sink);

  void Structure(char c, std::string& out);
  void StringByte(char c, std::string& out);
  void EndString(std::string& out);
  bool InOutput() const;
  bool InObject() const { return objects_[depth_ % objects_.size()]; }

  State state_ = State::kSniffing;
  std::string head_;
  size_t depth_ = 0;
  size_t outputs_depth_ = 0;  // Of the open "outputs" array; zero outside of one.
  std::bitset<64> objects_;   // By depth: an object, not an array.
  bool in_key_ = false;
  bool printing_ = false;
  std::string key_;
  std::string hex_;
  Utf16Units units_;
};

}  // namespace relight::classify
