// Relight for LibTorch. Header-only; it needs no CUDA header.
//
//   relight::Run run("runs/gpt");
//   relight::Track(run, "model", *model);
//   relight::Track(run, "optimizer", optimizer);
//   relight::TrackGenerators(run, device);
//   for (int64_t step : run.Steps(100'000)) TrainStep(step);
//
// What is tracked is borrowed, and must outlive the loop. Track it once it is on its device.
#ifndef RELIGHT_TORCH_HPP_
#define RELIGHT_TORCH_HPP_

#include <ATen/Context.h>
#include <torch/nn/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "relight/relight.hpp"

namespace relight {
namespace internal {

[[noreturn]] inline void CannotTrack(const std::string& name, const std::string& why) {
  throw Error(64, "cannot track '" + name + "': " + why);
}

inline relight_dtype DTypeOf(const std::string& name, at::ScalarType type) {
  static constexpr std::pair<at::ScalarType, relight_dtype> kTypes[] = {
      {at::kFloat, RELIGHT_F32},
      {at::kDouble, RELIGHT_F64},
      {at::kHalf, RELIGHT_F16},
      {at::kBFloat16, RELIGHT_BF16},
      {at::kByte, RELIGHT_U8},
      {at::kChar, RELIGHT_I8},
      {at::kShort, RELIGHT_I16},
      {at::kInt, RELIGHT_I32},
      {at::kLong, RELIGHT_I64},
      {at::kBool, RELIGHT_BOOL},
      {at::kFloat8_e4m3fn, RELIGHT_F8_E4M3},
      {at::kFloat8_e5m2, RELIGHT_F8_E5M2}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  CannotTrack(name, std::string("its type is ") + c10::toString(type));
}

// The same memory as a contiguous tensor of real numbers. Channels-last NCHW becomes NHWC, and
// `order` then gets that permutation.
inline at::Tensor InMemoryOrder(const std::string& name, const at::Tensor& tensor,
                                std::vector<int64_t>& order) {
  if (!tensor.defined()) CannotTrack(name, "it is undefined");
  if (tensor.layout() != at::kStrided || !(tensor.is_cpu() || tensor.is_cuda())) {
    CannotTrack(name, "only dense tensors on the CPU or a CUDA GPU can be tracked");
  }
  at::Tensor view = tensor.is_complex() ? at::view_as_real(tensor.detach()) : tensor.detach();
  if (view.is_contiguous()) return view;
  order.resize(view.dim());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::pair(view.stride(b), a) < std::pair(view.stride(a), b);
  });
  view = view.permute(order);
  if (!view.is_contiguous()) {
    CannotTrack(name, "it has gaps or overlaps. Track the tensor that it is a view of");
  }
  return view;
}

// Tracks tensors by address, and refuses any snapshot after one of them has moved.
class Borrowed {
 public:
  explicit Borrowed(Run& run) : run_(run) {}

  void Add(const std::string& name, const at::Tensor& tensor, uint32_t flags = 0) {
    std::vector<int64_t> order;
    const at::Tensor view = InMemoryOrder(name, tensor, order);
    for (size_t i = 0; i < order.size(); ++i) {
      orders_ += std::to_string(order[i]) + (i + 1 < order.size() ? "," : " " + name + "\n");
    }
    const auto entry =
        std::make_shared<Entry>(Entry{name, tensor, view.storage(), view.data_ptr()});
    run_.Claim(name, tensor.unsafeGetTensorImpl(), [link = std::weak_ptr(entry)] {
      const auto held = link.lock();  // Gone if only that entry has the tensor and its memory.
      return !held || (held->tensor.use_count() == 1 && held->keep_alive.use_count() <= 2);
    });
    run_.Track(name, view.data_ptr(), DTypeOf(name, view.scalar_type()), view.sizes().vec(), flags);
    entries_.push_back(entry);
  }

  // Tracks an entry whose save function runs before each snapshot. It holds the permutations, which
  // `relight export` undoes.
  void Guard(const std::string& name) && {
    auto check = [entries = std::move(entries_), orders = std::move(orders_)] {
      for (const auto& entry : entries) {
        if (entry->tensor.data_ptr() == entry->address) continue;
        throw Error(64, "'" + entry->name +
                            "' has moved since it was tracked. Call relight::Track again after "
                            "to(), set_data() or torch::load()");
      }
      return orders;
    };
    run_.Claim(name + "/guard", nullptr);
    run_.Track(name + "/guard", check, [](std::string_view) {});
  }

 private:
  struct Entry {
    std::string name;
    at::Tensor tensor;
    c10::Storage keep_alive;
    const void* address;
  };

  Run& run_;
  std::vector<std::shared_ptr<Entry>> entries_;
  std::string orders_;
};

// LibTorch makes a parameter's state in its first step. Making it ahead, with the same zeros, gives
// a restore somewhere to write.
class OptimizerSlot {
 public:
  OptimizerSlot(Run& run, Borrowed& tensors, std::string name, const at::Tensor& parameter,
                torch::optim::Optimizer& optimizer)
      : run_(run),
        tensors_(tensors),
        name_(std::move(name)),
        parameter_(parameter),
        optimizer_(optimizer) {}

  void Track(const torch::optim::OptimizerOptions& options) {
    namespace optim = torch::optim;
    if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(&options)) {
      TrackAdam<optim::AdamParamState>(adam->amsgrad());
    } else if (const auto* adamw = dynamic_cast<const optim::AdamWOptions*>(&options)) {
      TrackAdam<optim::AdamWParamState>(adamw->amsgrad());
    } else if (const auto* sgd = dynamic_cast<const optim::SGDOptions*>(&options)) {
      if (sgd->momentum() == 0) return;
      // Its first step copies the gradient, which equals a step from zero only without dampening.
      if (sgd->dampening() != 0) CannotTrack(name_, "SGD with dampening is not supported");
      Add("momentum_buffer", Make<optim::SGDParamState>().momentum_buffer());
    } else if (const auto* rmsprop = dynamic_cast<const optim::RMSpropOptions*>(&options)) {
      auto& state = MakeCounting<optim::RMSpropParamState>();
      Add("square_avg", state.square_avg());
      if (rmsprop->momentum() > 0) Add("momentum_buffer", state.momentum_buffer());
      if (rmsprop->centered()) Add("grad_avg", state.grad_avg());
    } else if (dynamic_cast<const optim::AdagradOptions*>(&options) != nullptr) {
      Add("sum", MakeCounting<optim::AdagradParamState>().sum());
    } else {
      CannotTrack(name_,
                  "the optimizer is none of Adam, AdamW, SGD, RMSprop and Adagrad. Track its "
                  "tensors one by one, or give Run::Track a save and a load function");
    }
  }

 private:
  template <typename State>
  State& Make() {
    auto& state = optimizer_.state()[parameter_.unsafeGetTensorImpl()];
    if (state == nullptr) state = std::make_unique<State>();
    return dynamic_cast<State&>(*state);
  }

  template <typename State>
  State& MakeCounting() {
    auto& state = Make<State>();
    run_.Claim(name_ + "/step", &optimizer_);
    run_.Track(name_ + "/step", state.step());
    return state;
  }

  template <typename State>
  void TrackAdam(bool amsgrad) {
    auto& state = MakeCounting<State>();
    Add("exp_avg", state.exp_avg());
    Add("exp_avg_sq", state.exp_avg_sq());
    if (amsgrad) Add("max_exp_avg_sq", state.max_exp_avg_sq());
  }

  void Add(const std::string& field, at::Tensor& tensor) {
    if (!tensor.defined()) tensor = at::zeros_like(parameter_.detach());
    tensors_.Add(name_ + "/" + field, tensor);
  }

  Run& run_;
  Borrowed& tensors_;
  std::string name_;
  const at::Tensor& parameter_;
  torch::optim::Optimizer& optimizer_;
};

struct SchedulerAccess : torch::optim::LRScheduler {
  static auto& StepCount(LRScheduler& of) { return of.*&SchedulerAccess::step_count_; }
};

// ReduceLROnPlateauScheduler's state is private, and it has no way to save it. C++ lets an explicit
// instantiation name private members.
using Plateau = torch::optim::ReduceLROnPlateauScheduler;
inline void TrackPlateau(Run& run, const std::string& name, Plateau& scheduler);
template <auto kBest, auto kBadEpochs, auto kCooldown, auto kEpoch>
struct PlateauAccess {
  friend void TrackPlateau(Run& run, const std::string& name, Plateau& scheduler) {
    run.Track(name + "/best", scheduler.*kBest);
    run.Track(name + "/num_bad_epochs", scheduler.*kBadEpochs);
    run.Track(name + "/cooldown_counter", scheduler.*kCooldown);
    run.Track(name + "/last_epoch", scheduler.*kEpoch);
  }
};
template struct PlateauAccess<&Plateau::best, &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                              &Plateau::last_epoch>;

inline std::string StateOf(at::Generator generator) {
  const std::lock_guard<std::mutex> lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  return {static_cast<const char*>(state.data_ptr()), state.nbytes()};
}

inline void SetState(at::Generator generator, std::string_view bytes) {
  const at::Tensor state = at::empty({static_cast<int64_t>(bytes.size())}, at::kByte);
  std::memcpy(state.data_ptr(), bytes.data(), bytes.size());
  const std::lock_guard<std::mutex> lock(generator.mutex());
  generator.set_state(state);
}

}  // namespace internal

// A tensor that the loop changes in place. `flags` are those of Run::Track.
inline void Track(Run& run, const std::string& name, const at::Tensor& tensor, uint32_t flags = 0) {
  internal::Borrowed tensors(run);
  tensors.Add(name, tensor, flags);
  std::move(tensors).Guard(name);
}

// A module's parameters and buffers, and those of its children.
inline void Track(Run& run, const std::string& name, const torch::nn::Module& module) {
  internal::Borrowed tensors(run);
  for (const auto& named : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : named) {
      if (item.value().defined()) tensors.Add(name + "/" + item.key(), item.value());
    }
  }
  std::move(tensors).Guard(name);
}

// An optimizer's state and learning rates. It makes the state of every parameter now.
inline void Track(Run& run, const std::string& name, torch::optim::Optimizer& optimizer) {
  internal::Borrowed tensors(run);
  const size_t groups = optimizer.param_groups().size();
  size_t index = 0;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const std::string slot = name + "/" + std::to_string(index++);
      internal::OptimizerSlot(run, tensors, slot, parameter, optimizer).Track(group.options());
    }
  }
  std::move(tensors).Guard(name);

  auto save = [&optimizer, name, groups] {
    if (optimizer.param_groups().size() != groups) {
      throw Error(64, "'" + name + "' has a new parameter group. Call relight::Track again");
    }
    std::string bytes;
    for (const auto& group : optimizer.param_groups()) {
      const double rate = group.options().get_lr();
      bytes.append(reinterpret_cast<const char*>(&rate), sizeof rate);
    }
    return bytes;
  };
  auto load = [&optimizer, name, groups](std::string_view bytes) {
    if (bytes.size() != groups * sizeof(double)) {
      throw Error(65, "'" + name + "' was saved with another number of parameter groups");
    }
    for (size_t i = 0; i < groups; ++i) {
      double rate = 0;
      std::memcpy(&rate, bytes.data() + i * sizeof rate, sizeof rate);
      optimizer.param_groups()[i].options().set_lr(rate);
    }
  };
  run.Claim(name + "/learning_rates", &optimizer);
  run.Track(name + "/learning_rates", save, load);
}

// How often a scheduler, such as StepLR, has stepped. The rates themselves are the optimizer's.
inline void Track(Run& run, const std::string& name, torch::optim::LRScheduler& scheduler) {
  run.Track(name, internal::SchedulerAccess::StepCount(scheduler));
}

// Its best metric so far, and how long it has waited.
inline void Track(Run& run, const std::string& name,
                  torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  internal::TrackPlateau(run, name, scheduler);
}

// A generator. Reading its state does not wait for the GPU.
inline void Track(Run& run, const std::string& name, const at::Generator& generator) {
  auto save = [generator] { return internal::StateOf(generator); };
  auto load = [generator](std::string_view bytes) { internal::SetState(generator, bytes); };
  run.Claim(name, generator.unsafeGetGeneratorImpl());
  run.Track(name, save, load);
  auto seed = [generator = generator](std::seed_seq& seeds) mutable {
    const std::lock_guard<std::mutex> lock(generator.mutex());
    generator.set_current_seed(std::mt19937_64(seeds)());
  };
  run.NoteGenerator(name, [save] { return std::hash<std::string>()(save()); }, seed);
}

// LibTorch's default generators: the CPU's, and that of `device` if it is a GPU.
inline void TrackGenerators(Run& run, at::Device device = at::kCPU) {
  Track(run, "generators/cpu", at::globalContext().defaultGenerator(at::kCPU));
  if (device.is_cuda()) Track(run, "generators/cuda", at::globalContext().defaultGenerator(device));
}

}  // namespace relight

#endif  // RELIGHT_TORCH_HPP_
