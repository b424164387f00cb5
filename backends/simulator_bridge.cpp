// A delegate for ExecuTorch's runtime that hands loading and calling to Python. simulator_bridge.py is the other side.

#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

using namespace executorch::runtime;

namespace {

enum Kind : int32_t { kOther, kTensor, kInt, kDouble, kBool, kNone };

struct Argument {
  EValue* value;
  Kind kind;
  int32_t dtype;
  int32_t rank;
  int32_t dynamic;
  const int32_t* sizes;
  const uint8_t* dim_order;
  const void* data;
  size_t bytes;
  int64_t integer;
  double real;
};

// The first gives a handle, and the second anything but 0. On 0, Python holds the exception.
using Load = size_t (*)(const char* name, const void* blob, size_t, const CompileSpec*, size_t, const NamedDataMap*);
using Call = size_t (*)(size_t handle, const Argument*, size_t);

Argument described(EValue* value) {
  Argument argument{};
  argument.value = value;
  if (value->isTensor()) {
    const auto& tensor = value->toTensor();
    argument.kind = kTensor;
    argument.dtype = static_cast<int32_t>(tensor.scalar_type());
    argument.rank = tensor.dim();
    argument.dynamic = tensor.shape_dynamism() != TensorShapeDynamism::STATIC;
    argument.sizes = tensor.sizes().data();
    argument.dim_order = tensor.dim_order().data();
    argument.data = tensor.const_data_ptr();
    argument.bytes = tensor.nbytes();
  } else if (value->isInt()) {
    argument.kind = kInt;
    argument.integer = value->toInt();
  } else if (value->isDouble()) {
    argument.kind = kDouble;
    argument.real = value->toDouble();
  } else if (value->isBool()) {
    argument.kind = kBool;
    argument.integer = value->toBool();
  } else if (value->isNone()) {
    argument.kind = kNone;
  }
  return argument;
}

struct Bridge final : BackendInterface {
  Bridge(const char* name, Load load, Call call) : name(name), load(load), call(call) {}

  bool is_available() const override { return true; }

  Result<DelegateHandle*> init(BackendInitContext& context, FreeableBuffer* blob, ArrayRef<CompileSpec> specs)
      const override {
    const size_t handle =
        load(name.c_str(), blob->data(), blob->size(), specs.data(), specs.size(), context.get_named_data_map());
    if (handle == 0) return Error::DelegateInvalidCompatibility;
    return reinterpret_cast<DelegateHandle*>(handle);
  }

  Error execute(BackendExecutionContext&, DelegateHandle* handle, Span<EValue*> values) const override {
    std::vector<Argument> arguments;
    for (EValue* value : values) arguments.push_back(described(value));
    return call(reinterpret_cast<size_t>(handle), arguments.data(), arguments.size()) ? Error::Ok : Error::Internal;
  }

  const std::string name;
  const Load load;
  const Call call;
};

}  // namespace

extern "C" {

// The runtime never forgets a delegate, so none is freed.
bool edge_cts_register(const char* name, Load load, Call call) {
  auto* bridge = new Bridge(name, load, call);
  return register_backend({bridge->name.c_str(), bridge}) == Error::Ok;
}

// The runtime refuses sizes that its plan has no room for, and nothing is copied unless it fills the tensor exactly.
bool edge_cts_write(EValue* value, const int32_t* sizes, size_t rank, const void* data, size_t bytes) {
  auto& tensor = value->toTensor();
  if (resize_tensor(tensor, ArrayRef<int32_t>(sizes, rank)) != Error::Ok || tensor.nbytes() != bytes) return false;
  if (bytes == 0) return true;
  if (tensor.mutable_data_ptr() == nullptr) return false;
  std::memcpy(tensor.mutable_data_ptr(), data, bytes);
  return true;
}

bool edge_cts_named_data(const NamedDataMap* map, const char* key, void (*take)(const void*, size_t)) {
  if (map == nullptr) return false;
  auto found = map->get_data(key);
  if (found.ok()) take(found->data(), found->size());
  return found.ok();
}

}
