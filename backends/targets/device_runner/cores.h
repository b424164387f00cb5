// The cores that a worker is held to. The threads that it starts later inherit them.
#pragma once

#include <sched.h>

#include <chrono>

#include "wire.h"

namespace edge_cts {

class Cores {
 public:
  // Reads what is left of a start request. If that is nothing, the worker may run on any.
  void pin(Reader& fields) {
    if (fields.rest().empty()) return;
    for (uint32_t count = fields.get<uint32_t>(); count > 0; --count) {
      const uint32_t core = fields.get<uint32_t>();
      if (core >= CPU_SETSIZE) throw Refusal("cannot pin: the C library has no room for so high a core");
      CPU_SET(core, &chosen_);
    }
    pinned_ = true;
    // A phone may park its fast cores while it is idle. Trying without a pause is the load that wakes them.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    while (sched_setaffinity(0, sizeof(chosen_), &chosen_) != 0) {
      const char* why = std::strerror(errno);
      if (std::chrono::steady_clock::now() > deadline) throw Refusal(std::string("cannot pin: ") + why);
    }
  }

  // The kernel lets a process onto other cores when its own go offline, or its cpuset changes.
  void require_kept() const {
    if (!pinned_) return;
    cpu_set_t now = {};
    const bool known = sched_getaffinity(0, sizeof(now), &now) == 0;
    CPU_OR(&now, &now, &chosen_);
    if (!known || !CPU_EQUAL(&now, &chosen_)) throw Refusal("cannot pin: it was moved off its cores");
  }

 private:
  cpu_set_t chosen_ = {};
  bool pinned_ = false;
};

}  // namespace edge_cts
