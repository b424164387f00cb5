// What a load or keep request carries: a .pte alone, or one with its weights and the methods that make up a call.
#pragma once

#include <optional>
#include <vector>

#include "wire.h"

namespace edge_cts {

struct Step {
  std::string method;
  std::optional<std::vector<uint32_t>> inputs;  // positions among the call's; all of them, if there are none
  std::vector<uint32_t> updated;                // the inputs whose new values are its first outputs
};

// It points into the bytes that it was read from.
struct Bundle {
  static constexpr std::string_view kMagic = "ECTSBNDL";
  static constexpr size_t kAlignment = 64;

  explicit Bundle(std::string_view bytes) {
    if (bytes.substr(0, kMagic.size()) != kMagic) {
      program = bytes;
      steps.push_back({"forward", std::nullopt, {}});
      return;
    }
    Reader reader(bytes.substr(kMagic.size()));
    auto positions = [&] {
      std::vector<uint32_t> read(reader.get<uint32_t>());
      for (uint32_t& position : read) position = reader.get<uint32_t>();
      return read;
    };
    auto file = [&] {
      const uint64_t size = reader.get<uint64_t>();
      reader.take((kAlignment - (bytes.size() - reader.rest().size()) % kAlignment) % kAlignment);
      return reader.take(size);
    };
    shared_memory = reader.get<uint8_t>();
    for (uint32_t count = reader.get<uint32_t>(); count > 0; --count) {
      Step& step = steps.emplace_back();
      step.method = reader.take(reader.get<uint64_t>());
      if (reader.get<uint8_t>()) step.inputs = positions();
      step.updated = positions();
    }
    if (steps.empty()) throw Refusal("a bundle has no steps");
    program = file();
    for (uint32_t count = reader.get<uint32_t>(); count > 0; --count) weights.push_back(file());
  }

  std::string_view program;
  std::vector<std::string_view> weights;
  std::vector<Step> steps;
  bool shared_memory = true;
};

}  // namespace edge_cts
