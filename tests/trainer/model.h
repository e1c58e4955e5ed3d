#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "relight/relight.hpp"

namespace relight::test {

// State in which any step that is lost or done twice shows. Its memory lasts as long as the
// process.
class Model {
 public:
  virtual ~Model() = default;

  virtual CUstream_st* stream() const = 0;
  virtual void Track(Run& run) = 0;
  virtual void Step(int64_t input) = 0;
  // Changes only what is on the host.
  virtual void Stir(uint64_t value) = 0;
  // What it does in place of a step that is left out.
  virtual void Omit() {}
  virtual void Wait() const = 0;
  virtual std::string Digest() const = 0;
};

// model.cc's or cuda/model.cc's, whichever is linked in.
std::unique_ptr<Model> NewModel();

}  // namespace relight::test
