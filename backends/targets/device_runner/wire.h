// Frames and their fields. docs/lookup/device-runner.md is the specification.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the protocol is little-endian");

// An install from source may have these libraries without their headers.
#if defined(EDGE_CTS_ETDUMP) && !__has_include(<executorch/devtools/etdump/etdump_flatcc.h>)
#undef EDGE_CTS_ETDUMP
#endif
#if defined(EDGE_CTS_WEIGHTS) && !(__has_include(<executorch/extension/flat_tensor/flat_tensor_data_map.h>) && \
                                   __has_include(<executorch/extension/named_data_map/merged_data_map.h>))
#undef EDGE_CTS_WEIGHTS
#endif

namespace edge_cts {

constexpr int kProtocolVersion = 1;
constexpr size_t kHeaderSize = 1 + sizeof(uint64_t);

enum Kind : char {
  // Requests.
  kStart = 'S',
  kLoad = 'L',
  kCall = 'C',
  kUnload = 'U',
  kProfile = 'P',
  kKeep = 'K',
  kBlock = 'B',
  // Notices.
  kHello = 'H',
  kHeartbeat = '.',
  kOutput = 'O',
  // Replies: one for each request.
  kResult = 'R',
  kError = 'E',
  kDied = 'D',
  kTimedOut = 'T',
  kRefused = 'X',
};

// Trouble of the runner or the machine, which says nothing about the backend.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Frame {
  char kind = 0;
  std::string payload;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(size_t size) {
    if (size > rest_.size()) throw Refusal("a request is shorter than its fields");
    std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
};

template <typename T>
void put(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

inline void put_bytes(std::string& out, std::string_view bytes) {
  put<uint64_t>(out, bytes.size());
  out.append(bytes);
}

inline std::string header(char kind, size_t size) {
  std::string out(1, kind);
  put<uint64_t>(out, size);
  return out;
}

inline bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

inline bool write_frame(int fd, char kind, std::string_view payload) {
  return write_all(fd, header(kind, payload.size())) && write_all(fd, payload);
}

// `progress` is called as the parts of a long frame arrive. False at the end of the stream.
inline bool read_frame(int fd, Frame& frame, void (*progress)() = nullptr) {
  auto fill = [&](char* into, size_t size) {
    while (size > 0) {
      ssize_t count = read(fd, into, size);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return false;
      into += count;
      size -= count;
      if (size > 0 && progress) progress();
    }
    return true;
  };
  char head[kHeaderSize];
  if (!fill(head, kHeaderSize)) return false;
  frame.kind = head[0];
  frame.payload.resize(Reader({head + 1, sizeof(uint64_t)}).get<uint64_t>());
  return fill(frame.payload.data(), frame.payload.size());
}

// The worker's whole life: it answers requests until their stream ends.
void serve(int requests, int replies);

// Lines of key=value.
std::string describe_machine();

}  // namespace edge_cts
