// What the runner says of itself. It asks the CPU, since under qemu /proc/cpuinfo describes the host.
#include <sys/auxv.h>
#include <sys/utsname.h>

#include <utility>

#include "wire.h"

#ifndef EDGE_CTS_RUNTIME_VERSION
#define EDGE_CTS_RUNTIME_VERSION "unknown"
#endif

namespace edge_cts {
namespace {

// Those by which kernels are chosen, under their names in /proc/cpuinfo.
std::string features() {
  std::string names;
  [[maybe_unused]] auto add = [&](const char* name, bool present) {
    if (present) names += std::string(names.empty() ? "" : " ") + name;
  };
#if defined(__aarch64__)
  using Bit = std::pair<const char*, int>;
  for (auto [name, bit] : {Bit{"fp", 0}, {"asimd", 1}, {"fphp", 9}, {"asimdhp", 10}, {"asimdrdm", 12},
                           {"asimddp", 20}, {"sve", 22}, {"asimdfhm", 23}}) {
    add(name, getauxval(AT_HWCAP) >> bit & 1);
  }
  for (auto [name, bit] : {Bit{"sve2", 1}, {"i8mm", 13}, {"bf16", 14}, {"sme", 23}, {"sme2", 37}}) {
    add(name, getauxval(AT_HWCAP2) >> bit & 1);
  }
#elif defined(__x86_64__)
  add("sse2", __builtin_cpu_supports("sse2"));
  add("ssse3", __builtin_cpu_supports("ssse3"));
  add("sse4_1", __builtin_cpu_supports("sse4.1"));
  add("sse4_2", __builtin_cpu_supports("sse4.2"));
  add("avx", __builtin_cpu_supports("avx"));
  add("fma", __builtin_cpu_supports("fma"));
  add("avx2", __builtin_cpu_supports("avx2"));
  add("avx512f", __builtin_cpu_supports("avx512f"));
  add("avx512_vnni", __builtin_cpu_supports("avx512vnni"));
#endif
  return names;
}

}  // namespace

std::string describe_machine() {
  utsname system = {};
  uname(&system);
#ifdef EDGE_CTS_WEIGHTS
  const char* takes = "cores methods weights";
#else
  const char* takes = "cores methods";
#endif
  return std::string("architecture=") + system.machine + "\nfeatures=" + features() + "\ntakes=" + takes +
         "\nruntime=" EDGE_CTS_RUNTIME_VERSION "\n";
}

}  // namespace edge_cts
