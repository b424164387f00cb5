// The process that the suite talks to. It runs no backend code: it forks a worker for that, and says how the worker
// ended. So a crash or a hang is always stated by the device, and silence can only mean a lost connection.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "wire.h"

namespace edge_cts {
namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t kOutputLimit = 200000;
constexpr int kPollMilliseconds = 200;

int to_suite = -1;

void send(char kind, std::string_view payload = {}) {
  if (!write_frame(to_suite, kind, payload)) _exit(0);  // the suite has gone, and the worker dies with us
}

void heartbeat() {
  static Clock::time_point last;
  if (Clock::now() - last < std::chrono::seconds(1)) return;
  last = Clock::now();
  send(kHeartbeat);
}

std::string describe_exit(int status) {
  if (WIFEXITED(status)) return "the process exited with status " + std::to_string(WEXITSTATUS(status));
  std::string killed = "the process was killed by ";
  switch (WTERMSIG(status)) {
    case SIGABRT: return killed + "SIGABRT";
    case SIGBUS: return killed + "SIGBUS";
    case SIGFPE: return killed + "SIGFPE";
    case SIGILL: return killed + "SIGILL";
    case SIGKILL: return killed + "SIGKILL";
    case SIGSEGV: return killed + "SIGSEGV";
    case SIGTRAP: return killed + "SIGTRAP";
    case SIGHUP:
    case SIGINT:
    case SIGTERM: _exit(1);  // someone is ending the session or shutting the machine down: no fault of the backend
    default: return killed + "signal " + std::to_string(WTERMSIG(status));
  }
}

// Appends what a non-blocking pipe holds, up to a limit that keeps a chatty worker from outliving its deadline.
void drain(int& fd, std::string& into) {
  char buffer[65536];
  for (int round = 0; fd >= 0 && round < 64; ++round) {
    ssize_t count = read(fd, buffer, sizeof(buffer));
    if (count < 0) return;
    if (count == 0) {
      close(fd);
      fd = -1;
    }
    into.append(buffer, count);
  }
}

class Supervisor {
 public:
  void handle(const Frame& request) {
    Frame reply;
    try {
      if (request.kind == kStart) start(Reader(request.payload));
      if (worker_ < 0) throw Refusal("no worker is running: a start request must come first");
      reply = relay(request);
    } catch (const Refusal& refusal) {
      reply = {kRefused, refusal.what()};
    }
    drain(output_, said_);
    if (reply.kind == kDied || reply.kind == kTimedOut) stop();
    if (!said_.empty()) send(kOutput, said_);
    said_.clear();
    send(reply.kind, reply.payload);
  }

  void stop() {
    if (worker_ > 0) {
      kill(worker_, SIGKILL);
      while (waitpid(worker_, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
    for (int fd : {requests_, replies_, output_}) {
      if (fd >= 0) close(fd);
    }
    worker_ = requests_ = replies_ = output_ = -1;
  }

 private:
  void start(Reader settings) {
    stop();
    seconds_ = settings.get<double>();
    megabytes_ = settings.get<uint64_t>();
    int requests[2], replies[2], output[2];
    if (pipe(requests) || pipe(replies) || pipe(output) || (worker_ = fork()) < 0) {
      throw Refusal(std::string("cannot start a worker: ") + std::strerror(errno));
    }
    if (worker_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      int nothing = open("/dev/null", O_RDONLY);
      dup2(nothing, STDIN_FILENO);
      dup2(output[1], STDOUT_FILENO);
      dup2(output[1], STDERR_FILENO);
      for (int fd : {nothing, to_suite, requests[1], replies[0], output[0], output[1]}) close(fd);
      serve(requests[0], replies[1]);
      _exit(0);
    }
    for (int fd : {requests[0], replies[1], output[1]}) close(fd);
    requests_ = requests[1];
    replies_ = replies[0];
    output_ = output[0];
    for (int fd : {requests_, replies_, output_}) fcntl(fd, F_SETFL, O_NONBLOCK);
  }

  Frame relay(const Frame& request) {
    const Clock::time_point began = Clock::now();
    const bool limited = request.kind != kStart && request.kind != kKeep;  // these run none of a program
    const std::string head = header(request.kind, request.payload.size());
    std::string_view unsent = head, next = request.payload;
    std::string answer;
    while (true) {
      if (unsent.empty()) std::swap(unsent, next);
      pollfd watched[] = {{STDIN_FILENO, POLLIN, 0},
                          {unsent.empty() ? -1 : requests_, POLLOUT, 0},
                          {replies_, POLLIN, 0},
                          {output_, POLLIN, 0}};
      poll(watched, 4, replies_ < 0 ? 1 : kPollMilliseconds);
      if (watched[0].revents) {  // the suite sends nothing while it waits, so this is the end of the stream
        stop();
        _exit(0);
      }
      if (watched[1].revents) {
        ssize_t count = write(requests_, unsent.data(), unsent.size());
        if (count > 0) unsent.remove_prefix(count);
      }
      drain(output_, said_);
      if (said_.size() > kOutputLimit) said_.erase(0, said_.size() - kOutputLimit);
      drain(replies_, answer);
      if (answer.size() >= kHeaderSize &&
          answer.size() - kHeaderSize >= Reader(std::string_view(answer).substr(1)).get<uint64_t>()) {
        char kind = answer[0];
        answer.erase(0, kHeaderSize);
        return {kind, std::move(answer)};
      }
      int status = 0;
      if (waitpid(worker_, &status, WNOHANG) == worker_) {
        worker_ = -1;
        return {kDied, describe_exit(status)};
      }
      if (limited && resident_megabytes() > megabytes_) {
        return {kDied, "the process was stopped for using more than " + std::to_string(megabytes_) + " MB"};
      }
      double allowed = limited ? seconds_ : 300;
      if (std::chrono::duration<double>(Clock::now() - began).count() > allowed) return {kTimedOut, ""};
      heartbeat();
    }
  }

  uint64_t resident_megabytes() const {
    unsigned long long pages = 0;
    if (FILE* file = std::fopen(("/proc/" + std::to_string(worker_) + "/statm").c_str(), "r")) {
      if (std::fscanf(file, "%*u %llu", &pages) != 1) pages = 0;
      std::fclose(file);
    }
    return pages * sysconf(_SC_PAGESIZE) >> 20;
  }

  pid_t worker_ = -1;
  int requests_ = -1, replies_ = -1, output_ = -1;
  double seconds_ = 0;
  uint64_t megabytes_ = 0;
  std::string said_;
};

}  // namespace
}  // namespace edge_cts

int main() {
  using namespace edge_cts;
  const rlimit no_core_files = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::signal(SIGPIPE, SIG_IGN);
  // Whatever a library prints must stay out of the frames.
  to_suite = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::fflush(stdout);
  std::setvbuf(stdout, nullptr, _IONBF, 0);

  write_all(to_suite, "edge-cts-runner " + std::to_string(kProtocolVersion) + "\n");
  send(kHello, describe_machine());
  Supervisor supervisor;
  while (true) {
    Frame request;
    if (!read_frame(STDIN_FILENO, request, heartbeat)) break;
    supervisor.handle(request);
  }
  supervisor.stop();
  _exit(0);
}
