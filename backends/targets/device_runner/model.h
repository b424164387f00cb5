// A loaded program, called as ExecuTorch's Python bindings call it, and failing in their words.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "bundle.h"
#include "heap.h"

#ifdef EDGE_CTS_WEIGHTS
#include <executorch/extension/flat_tensor/flat_tensor_data_map.h>
#include <executorch/extension/named_data_map/merged_data_map.h>
#endif

namespace edge_cts {

namespace et = executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;
using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline void check(et::Error error, const char* words) {
  if (error == et::Error::Ok) return;
  char code[16];
  std::snprintf(code, sizeof(code), "%x", static_cast<unsigned>(error));
  throw std::runtime_error(words + std::string(code));
}

template <typename T>
T checked(et::Result<T> result, const char* words) {
  check(result.error(), words);
  return std::move(result.get());
}

enum ValueTag : uint8_t { kNone, kBool, kInt, kDouble, kString, kTensor };

// The inputs of one call. They point into the request that they were read from.
class Inputs {
 public:
  explicit Inputs(Reader& reader) : values_(reader.get<uint32_t>()), tensors_(values_.size()) {
    for (size_t at = 0; at < values_.size(); ++at) {
      switch (reader.get<uint8_t>()) {
        case kNone: break;
        case kBool: values_[at] = et::EValue(reader.get<uint8_t>() != 0); break;
        case kInt: values_[at] = et::EValue(reader.get<int64_t>()); break;
        case kDouble: values_[at] = et::EValue(reader.get<double>()); break;
        case kTensor: values_[at] = et::EValue(tensors_[at].read(reader)); break;
        default: throw Refusal("an input has an unknown tag");
      }
    }
  }

  // As they were sent, whatever an earlier call did to them.
  void restore() {
    for (Held& tensor : tensors_) std::memcpy(tensor.data.data(), tensor.sent.data(), tensor.sent.size());
  }

  std::vector<et::EValue> of(const Step& step) const {
    if (!step.inputs) return values_;
    std::vector<et::EValue> own;
    for (uint32_t at : *step.inputs) {
      if (at >= values_.size()) throw Refusal("a step takes an input that the call does not have");
      own.push_back(values_[at]);
    }
    return own;
  }

  void put_changed(std::string& out) const {
    std::vector<uint32_t> changed;
    for (size_t at = 0; at < tensors_.size(); ++at) {
      if (tensors_[at].now() != tensors_[at].sent) changed.push_back(at);
    }
    put<uint32_t>(out, changed.size());
    for (uint32_t at : changed) {
      put(out, at);
      put_bytes(out, tensors_[at].now());
    }
  }

 private:
  struct Held {
    std::vector<TensorImpl::SizesType> sizes;
    std::vector<TensorImpl::StridesType> strides;
    std::vector<TensorImpl::DimOrderType> order;
    std::string_view sent = "";
    std::vector<char> data = std::vector<char>(1);
    std::optional<TensorImpl> impl;

    std::string_view now() const { return {data.data(), sent.size()}; }

    Tensor read(Reader& reader) {
      auto type = static_cast<ScalarType>(reader.get<uint8_t>());
      for (int rank = reader.get<uint8_t>(); rank > 0; --rank) {
        sizes.push_back(reader.get<int32_t>());
        strides.push_back(reader.get<int32_t>());
        order.push_back(reader.get<uint8_t>());
      }
      sent = reader.take(reader.get<uint64_t>());
      data.resize(sent.size() + 64);  // kernels may read a little past the end
      impl.emplace(type, sizes.size(), sizes.data(), data.data(), order.data(), strides.data());
      if (impl->nbytes() != sent.size()) throw Refusal("an input's data does not fit its shape");
      return Tensor(&*impl);
    }
  };

  std::vector<et::EValue> values_;
  std::vector<Held> tensors_;
};

// The .ptd files of a program, as one map.
class Weights {
 public:
  explicit Weights(const std::vector<std::string_view>& files) {
    if (files.empty()) return;
#ifdef EDGE_CTS_WEIGHTS
    const char* failed = "Failed to load data map, error: 0x:";
    std::vector<const et::NamedDataMap*> all;
    for (std::string_view file : files) {
      et::DataLoader* loader = &loaders_.emplace_back(file.data(), file.size());
      all.push_back(&maps_.emplace_back(checked(executorch::extension::FlatTensorDataMap::load(loader), failed)));
    }
    map = all.size() == 1 ? all[0] : &merged_.emplace(checked(Merged::load({all.data(), all.size()}), failed));
#else
    throw Refusal("the runner was built without the libraries that read a .ptd");
#endif
  }

  const et::NamedDataMap* map = nullptr;

#ifdef EDGE_CTS_WEIGHTS
 private:
  using Merged = executorch::extension::merged_data_map::MergedDataMap;
  std::deque<executorch::extension::BufferDataLoader> loaders_;
  std::deque<executorch::extension::FlatTensorDataMap> maps_;
  std::optional<Merged> merged_;
#endif
};

class Model {
 public:
  // `bytes` must outlive it.
  Model(std::string_view bytes, et::EventTracer* tracer)
      : bundle_(bytes),
        loader_(bundle_.program.data(), bundle_.program.size()),
        program_(checked(et::Program::load(&loader_, et::Program::Verification::InternalConsistency),
                         "Failed to load program, error: 0x:")),
        weights_(bundle_.weights) {
    std::vector<std::string> names;
    for (const Step& step : bundle_.steps) {
      if (std::find(names.begin(), names.end(), step.method) == names.end()) names.push_back(step.method);
    }
    const std::vector<Arena> shared = bundle_.shared_memory ? arenas(names) : std::vector<Arena>();
    for (const std::string& name : names) load(name, bundle_.shared_memory ? shared : arenas({name}), tracer);
  }

  // Writes each step's outputs and then the inputs that were changed. Gives the seconds that execution took.
  double call(Inputs& inputs, std::string& out) {
    inputs.restore();
    double seconds = 0;
    for (const Step& step : bundle_.steps) {
      Loaded& loaded = methods_.at(step.method);
      et::Method& method = *loaded.method;
      std::vector<et::EValue> given = inputs.of(step);
      check(method.set_inputs({given.data(), given.size()}), loaded.inputs_failed.c_str());
      for (auto [at, span] : loaded.unplanned) {
        et::Error error = method.set_output_data_ptr(span.data(), span.size(), at);
        // An output that is a constant has its memory already.
        if (error != et::Error::InvalidState) check(error, "set_output_data_ptr failed with error 0x");
      }
      if (&step == &bundle_.steps.front()) mark();
      const Clock::time_point start = Clock::now();
      et::Error error = method.execute();
      seconds += seconds_since(start);
      if (&step == &bundle_.steps.back() || error != et::Error::Ok) mark();
      check(error, "method->execute() failed with error 0x");
      // The next step may reuse their memory.
      put<uint32_t>(out, method.outputs_size());
      for (size_t at = 0; at < method.outputs_size(); ++at) put_value(out, method.get_output(at));
      for (size_t at = 0; at < std::min(step.updated.size(), method.outputs_size()); ++at) {
        if (step.updated[at] >= given.size()) throw Refusal("a step updates an input that it does not take");
        update(given[step.updated[at]], method.get_output(at));
      }
    }
    inputs.put_changed(out);
    return seconds;
  }

 private:
  using Arena = et::Span<uint8_t>;

  struct Loaded {
    std::string inputs_failed;
    std::vector<Arena> arenas;
    std::vector<std::pair<size_t, Arena>> unplanned;
    std::optional<et::HierarchicalAllocator> planned;
    std::optional<et::MemoryManager> memory;
    std::optional<et::Method> method;
  };

  static std::string load_failed(const std::string& name) { return "Failed to load method " + name + ", error: 0x:"; }

  // Cleared, and each as large as the largest that one of these methods plans.
  std::vector<Arena> arenas(const std::vector<std::string>& names) {
    std::vector<size_t> sizes;
    for (const std::string& name : names) {
      const std::string failed = load_failed(name);
      et::MethodMeta meta = checked(program_.method_meta(name.c_str()), failed.c_str());
      sizes.resize(std::max(sizes.size(), meta.num_memory_planned_buffers()));
      for (size_t at = 0; at < meta.num_memory_planned_buffers(); ++at) {
        sizes[at] = std::max<size_t>(sizes[at], checked(meta.memory_planned_buffer_size(at), failed.c_str()));
      }
    }
    std::vector<Arena> made;
    for (size_t size : sizes) made.push_back(buffer(size));
    return made;
  }

  void load(const std::string& name, const std::vector<Arena>& planned, et::EventTracer* tracer) {
    const std::string words = load_failed(name);
    const char* failed = words.c_str();
    et::MethodMeta meta = checked(program_.method_meta(name.c_str()), failed);
    Loaded& loaded = methods_[name];
    loaded.inputs_failed = "method->set_inputs() for method '" + name + "' failed with error 0x";
    loaded.arenas = planned;
    loaded.planned.emplace(et::Span<Arena>(loaded.arenas.data(), loaded.arenas.size()));
    loaded.memory.emplace(&lasting_, &*loaded.planned, &temporary_);
    loaded.method.emplace(checked(program_.load_method(name.c_str(), &*loaded.memory, tracer, weights_.map), failed));
    for (size_t at = 0; at < meta.num_outputs(); ++at) {
      if (checked(meta.output_tag(at), failed) != et::Tag::Tensor) continue;
      et::TensorInfo output = checked(meta.output_tensor_meta(at), failed);
      if (output.is_memory_planned() || output.nbytes() == 0) continue;
      loaded.unplanned.emplace_back(at, buffer(output.nbytes()));
    }
  }

  // So that a later step sees it. The suite reports a value that does not fit.
  static void update(const et::EValue& input, const et::EValue& value) {
    if (!input.isTensor() || !value.isTensor()) return;
    const Tensor &into = input.toTensor(), &from = value.toTensor();
    if (from.nbytes() == 0 || into.nbytes() != from.nbytes()) return;
    std::memmove(into.mutable_data_ptr(), from.const_data_ptr(), from.nbytes());
  }

  // A system call that does nothing, by which a plugin of qemu sees where execution begins and ends.
  static void mark() { lseek(-1, 0x45435453, SEEK_SET); }

  Arena buffer(size_t size) { return {buffers_.emplace_back(size).data(), size}; }

  static void put_value(std::string& out, const et::EValue& value) {
    if (value.isNone()) {
      put(out, kNone);
    } else if (value.isBool()) {
      put(out, kBool);
      put<uint8_t>(out, value.toBool());
    } else if (value.isInt()) {
      put(out, kInt);
      put<int64_t>(out, value.toInt());
    } else if (value.isDouble()) {
      put(out, kDouble);
      put(out, value.toDouble());
    } else if (value.isString()) {
      put(out, kString);
      put_bytes(out, {value.toString().data(), value.toString().size()});
    } else if (value.isTensor()) {
      const Tensor& tensor = value.toTensor();
      put(out, kTensor);
      put<uint8_t>(out, static_cast<uint8_t>(tensor.scalar_type()));
      put<uint8_t>(out, tensor.dim());
      for (ssize_t axis = 0; axis < tensor.dim(); ++axis) {
        put<int32_t>(out, tensor.size(axis));
        put<int32_t>(out, tensor.strides()[axis]);
        put<uint8_t>(out, tensor.dim_order()[axis]);
      }
      if (tensor.nbytes() > 0 && tensor.const_data_ptr() == nullptr) {
        throw std::runtime_error("Tensor has a non-zero number of elements, but its data is not allocated");
      }
      put_bytes(out, {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
    } else {
      throw std::runtime_error("Invalid model output type");
    }
  }

  const Bundle bundle_;
  executorch::extension::BufferDataLoader loader_;
  et::Program program_;
  Weights weights_;
  Heap lasting_, temporary_;
  std::vector<std::vector<uint8_t>> buffers_;
  std::map<std::string, Loaded> methods_;
};

}  // namespace edge_cts
