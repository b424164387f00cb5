// The process that runs programs, one after another, until it dies or the supervisor replaces it.
#include <executorch/runtime/platform/platform.h>
#include <executorch/runtime/platform/runtime.h>

#include <fstream>

#include "cores.h"
#include "timing.h"

#ifdef EDGE_CTS_ETDUMP
#include <executorch/devtools/etdump/etdump_flatcc.h>
#endif

#ifdef EDGE_CTS_THREADPOOL
#if __has_include(<executorch/extension/threadpool/threadpool.h>)
#include <executorch/extension/threadpool/threadpool.h>
#else
// The wheel has the library but not its header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool
#endif
#endif

// Replaces the runtime's own, which adds a time: a failure then reads as it does through the Python bindings.
extern "C" void et_pal_emit_log_message(et_timestamp_t, et_pal_log_level_t, const char* file, const char*, size_t line,
                                        const char* message, size_t) {
  std::fprintf(stderr, "[%s:%zu] %s\n", file, line, message);
}

namespace edge_cts {
namespace {

void set_threads(uint32_t threads) {
#ifdef EDGE_CTS_THREADPOOL
  auto* pool = executorch::extension::threadpool::get_threadpool();
  if (pool != nullptr && pool->_unsafe_reset_threadpool(threads)) return;
  throw Refusal("cannot make a pool of " + std::to_string(threads) + " threads");
#else
  if (threads != 1) throw Refusal("the runner was built without ExecuTorch's thread pool, so it has one thread");
#endif
}

std::string slot_file(Reader& request) { return "program-" + std::to_string(request.get<uint32_t>()) + ".pte"; }

class Worker {
 public:
  std::string answer(Frame& request) {
    Reader fields(request.payload);
    switch (request.kind) {
      case kStart: start(fields); return "";
      case kLoad: load(std::move(request.payload)); return "";
      case kCall: return call(fields);
      case kUnload: model_.reset(); return "";
      case kProfile: return profile();
      case kKeep: keep(fields); return "";
      case kBlock: return time_block(fields);
      default: throw Refusal(std::string("unknown request ") + request.kind);
    }
  }

 private:
  void start(Reader& fields) {
    fields.take(sizeof(double) + sizeof(uint64_t));  // the limits, which are the supervisor's business
    const uint32_t threads = fields.get<uint32_t>();
    const bool trace = fields.get<uint8_t>();
    cores_.pin(fields);
    et::runtime_init();
    set_threads(threads);
    if (!trace) return;
#ifdef EDGE_CTS_ETDUMP
    tracer_ = new executorch::etdump::ETDumpGen();
#else
    throw Refusal("the runner was built without ETDump's library or its headers");
#endif
  }

  void load(std::string program) {
    model_.reset();
    program_ = std::move(program);
    model_.emplace(program_, tracer_);
  }

  std::string call(Reader& fields) {
    if (!model_) throw Refusal("no program is loaded");
    Inputs inputs(fields);
    std::string out;
    model_->call(inputs, out);
    return out;
  }

  std::string profile() {
#ifdef EDGE_CTS_ETDUMP
    if (tracer_ != nullptr) {
      auto dump = static_cast<executorch::etdump::ETDumpGen*>(tracer_)->get_etdump_data();
      if (dump.size > 0) return std::string(static_cast<const char*>(dump.buf), dump.size);
    }
#endif
    throw Refusal("nothing was traced; the runtime must be built with EXECUTORCH_ENABLE_EVENT_TRACER");
  }

  static void keep(Reader& fields) {
    std::ofstream file(slot_file(fields), std::ios::binary);
    file.write(fields.rest().data(), fields.rest().size());
    file.close();
    if (!file) throw Refusal(std::string("cannot store a program: ") + std::strerror(errno));
  }

  std::string time_block(Reader& fields) {
    std::ifstream file(slot_file(fields), std::ios::binary | std::ios::ate);
    Block block(fields);
    const uint64_t kilobytes_before = memory_figure("VmRSS:");
    std::string program(file ? static_cast<size_t>(file.tellg()) : 0, '\0');
    if (!file.seekg(0).read(program.data(), program.size())) throw Refusal("cannot read a stored program");
    std::string measured = block.run(program, kilobytes_before);
    cores_.require_kept();
    return measured;
  }

  Cores cores_;
  et::EventTracer* tracer_ = nullptr;  // it lives as long as the process
  std::string program_;
  std::optional<Model> model_;
};

}  // namespace

void serve(int requests, int replies) {
  Worker worker;
  while (true) {
    Frame request, reply;
    if (!read_frame(requests, request)) return;
    try {
      reply = {kResult, worker.answer(request)};
    } catch (const Refusal& refusal) {
      reply = {kRefused, refusal.what()};
    } catch (const std::exception& error) {
      reply = {kError, error.what()};
    }
    if (!write_frame(replies, reply.kind, reply.payload)) return;
  }
}

}  // namespace edge_cts
