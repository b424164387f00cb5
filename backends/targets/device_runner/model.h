// A loaded program, called as ExecuTorch's Python bindings call it, and failing in their words.
#pragma once

#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/extension/memory_allocator/malloc_memory_allocator.h>
#include <executorch/runtime/executor/method.h>
#include <executorch/runtime/executor/program.h>

#include <chrono>
#include <cstdio>
#include <optional>
#include <vector>

#include "wire.h"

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
  executorch::aten::ArrayRef<et::EValue> restored() {
    for (Held& tensor : tensors_) std::memcpy(tensor.data.data(), tensor.sent.data(), tensor.sent.size());
    return {values_.data(), values_.size()};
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

class Model {
 public:
  // `bytes` must outlive it.
  Model(std::string_view bytes, et::EventTracer* tracer)
      : loader_(bytes.data(), bytes.size()),
        program_(checked(et::Program::load(&loader_, et::Program::Verification::InternalConsistency),
                         "Failed to load program, error: 0x:")) {
    const char* failed = "Failed to load method forward, error: 0x:";
    et::MethodMeta meta = checked(program_.method_meta("forward"), failed);
    for (size_t at = 0; at < meta.num_memory_planned_buffers(); ++at) {
      spans_.push_back(buffer(checked(meta.memory_planned_buffer_size(at), failed)));
    }
    planned_.emplace(et::Span<et::Span<uint8_t>>(spans_.data(), spans_.size()));
    memory_.emplace(&lasting_, &*planned_, &temporary_);
    method_.emplace(checked(program_.load_method("forward", &*memory_, tracer), failed));
    for (size_t at = 0; at < meta.num_outputs(); ++at) {
      if (checked(meta.output_tag(at), failed) != et::Tag::Tensor) continue;
      et::TensorInfo output = checked(meta.output_tensor_meta(at), failed);
      if (!output.is_memory_planned() && output.nbytes() > 0) unplanned_.emplace_back(at, buffer(output.nbytes()));
    }
  }

  // Gives the seconds that execution took.
  double call(Inputs& inputs) {
    check(method_->set_inputs(inputs.restored()), "method->set_inputs() for method 'forward' failed with error 0x");
    for (auto [at, span] : unplanned_) {
      et::Error error = method_->set_output_data_ptr(span.data(), span.size(), at);
      // An output that is a constant has its memory already.
      if (error != et::Error::InvalidState) check(error, "set_output_data_ptr failed with error 0x");
    }
    mark();
    const Clock::time_point start = Clock::now();
    et::Error error = method_->execute();
    const double seconds = seconds_since(start);
    mark();
    check(error, "method->execute() failed with error 0x");
    return seconds;
  }

  void put_outputs(std::string& out) const {
    put<uint32_t>(out, method_->outputs_size());
    for (size_t at = 0; at < method_->outputs_size(); ++at) put_value(out, method_->get_output(at));
  }

 private:
  // A system call that does nothing, by which a plugin of qemu sees where execution begins and ends.
  static void mark() { lseek(-1, 0x45435453, SEEK_SET); }

  et::Span<uint8_t> buffer(size_t size) { return {buffers_.emplace_back(size).data(), size}; }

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

  executorch::extension::BufferDataLoader loader_;
  et::Program program_;
  executorch::extension::MallocMemoryAllocator lasting_, temporary_;
  std::vector<std::vector<uint8_t>> buffers_;
  std::vector<et::Span<uint8_t>> spans_;
  std::vector<std::pair<size_t, et::Span<uint8_t>>> unplanned_;
  std::optional<et::HierarchicalAllocator> planned_;
  std::optional<et::MemoryManager> memory_;
  std::optional<et::Method> method_;
};

// Calls the model, and writes its outputs and the inputs that it changed. Gives the seconds that execution took.
inline double call_into(std::string& out, Model& model, Inputs& inputs) {
  const double seconds = model.call(inputs);
  model.put_outputs(out);
  inputs.put_changed(out);
  return seconds;
}

}  // namespace edge_cts
