// One block of timed calls, with inputs rotated and every call's outputs compared.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "model.h"

namespace edge_cts {

// A figure of /proc/self/status, in kB.
inline uint64_t memory_figure(std::string_view name) {
  uint64_t kilobytes = 0;
  if (FILE* file = std::fopen("/proc/self/status", "r")) {
    for (char line[256]; std::fgets(line, sizeof(line), file);) {
      if (std::string_view(line).substr(0, name.size()) == name) kilobytes = std::atoll(line + name.size());
    }
    std::fclose(file);
  }
  return kilobytes;
}

// How long this thread has waited for a core, and how often it was given one. Zeros if the kernel does not say.
struct Scheduling {
  unsigned long long waited_ns = 0, slices = 0;

  Scheduling() {
    if (FILE* file = std::fopen("/proc/self/schedstat", "r")) {
      if (std::fscanf(file, "%*u %llu %llu", &waited_ns, &slices) != 2) waited_ns = slices = 0;
      std::fclose(file);
    }
  }
};

// Work that no version of a runtime changes: its time shows how fast the machine itself was.
inline double time_control() {
  constexpr int n = 64;
  static volatile float seed = 0.5f, sink;
  static float a[n][n], c[n][n];
  std::fill(&a[0][0], &a[0][0] + n * n, +seed);
  std::fill(&c[0][0], &c[0][0] + n * n, 0.0f);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < n; ++i) {
    for (int k = 0; k < n; ++k) {
      for (int j = 0; j < n; ++j) c[i][j] += a[i][k] * a[k][j];
    }
    sink = c[i][static_cast<int>(seed)];
  }
  return seconds_since(start) + 0 * sink;
}

class Block {
 public:
  explicit Block(Reader& request)
      : reload_(request.get<uint8_t>()),
        warmup_seconds_(request.get<double>()),
        seconds_(request.get<double>()),
        max_samples_(request.get<uint32_t>()) {
    for (uint32_t count = request.get<uint32_t>(); count > 0; --count) {
      timed_.push_back(request.get<uint8_t>());
      calls_.emplace_back(request);
    }
    if (max_samples_ == 0 || std::count(timed_.begin(), timed_.end(), true) == 0) throw Refusal("nothing to time");
  }

  std::string run(std::string_view program, uint64_t kilobytes_before) {
    Clock::time_point start = Clock::now();
    model_.emplace(program, nullptr);
    const double load_seconds = seconds_since(start);

    start = Clock::now();
    double first_call_seconds = 0;
    for (Inputs& inputs : calls_) {
      const double seconds = model_->call(inputs, first_.emplace_back());
      if (first_.size() == 1) first_call_seconds = seconds;
    }
    while (seconds_since(start) < warmup_seconds_) pass(program, false);
    const Scheduling before;
    start = Clock::now();
    do {
      pass(program, true);
    } while (samples_.size() < max_samples_ && seconds_since(start) < seconds_);
    const double recorded_seconds = seconds_since(start);
    const Scheduling after;

    std::string out;
    put(out, load_seconds);
    put(out, first_call_seconds);
    put(out, recorded_seconds);
    put<double>(out, (after.waited_ns - before.waited_ns) * 1e-9);
    put<uint64_t>(out, after.slices - before.slices);
    put(out, kilobytes_before);
    put(out, memory_figure("VmHWM:"));
    for (const std::vector<double>* series : {&samples_, &control_}) {
      put<uint32_t>(out, series->size());
      for (double seconds : *series) put(out, seconds);
    }
    for (const std::string& result : first_) out += result;
    put(out, differing_count_);
    put<uint32_t>(out, differing_.size());
    for (const auto& [call, result] : differing_) {
      put(out, call);
      out += result;
    }
    return out;
  }

 private:
  // A model with state gives its first results again only from a new load, and after all the calls before.
  void pass(std::string_view program, bool recorded) {
    if (reload_) model_.emplace(program, nullptr);
    for (uint32_t call = 0; call < calls_.size() && samples_.size() < max_samples_; ++call) {
      if (!timed_[call] && !reload_) continue;
      const bool counts = recorded && timed_[call];
      if (counts && (control_.empty() || seconds_since(last_control_) > 0.005)) {
        control_.push_back(time_control());
        last_control_ = Clock::now();
      }
      result_.clear();
      const double seconds = model_->call(calls_[call], result_);
      if (counts) samples_.push_back(seconds);
      if (result_ == first_[call]) continue;
      ++differing_count_;
      if (differing_.size() == 2) differing_.pop_back();  // the first and the last are kept
      differing_.emplace_back(call, result_);
    }
  }

  const bool reload_;
  const double warmup_seconds_, seconds_;
  const uint32_t max_samples_;
  std::vector<bool> timed_;
  std::deque<Inputs> calls_;
  std::optional<Model> model_;
  std::vector<std::string> first_;
  std::string result_;
  std::vector<double> samples_, control_;
  Clock::time_point last_control_;
  uint32_t differing_count_ = 0;
  std::vector<std::pair<uint32_t, std::string>> differing_;
};

}  // namespace edge_cts
