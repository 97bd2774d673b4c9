#include "support/process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "support/error.h"

namespace aotc::support {
namespace {

pid_t start(std::vector<std::string> words, const Process::Options& options) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int standard = 0; const int given : {options.input, options.output, options.errors}) {
    if (given >= 0) posix_spawn_file_actions_adddup2(&actions, given, standard);
    ++standard;
  }
  // The threads of a pool block signals, and a child would inherit that.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t id = 0;
  const int error = posix_spawnp(&id, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return id;
  throw Error(Code::Io, "cannot run ", words[0], ": ", std::strerror(error), options.help);
}

/// The child keeps its id until `reap`, so that no other process can be killed in its place.
siginfo_t awaitEnd(pid_t id) {
  siginfo_t end{};
  while (waitid(P_PID, id, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  return end;
}

void reap(pid_t id) {
  while (waitpid(id, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

Process::Process(const std::vector<std::string>& words, const Options& options)
    : name_(words.at(0)) {
  const auto stop = [this, signal = options.stopSignal] {
    kill(id_, signal);
    reap(id_);
  };
  cleanup_.emplace(stop, [&] { id_ = start(words, options); });
}

Process::~Process() {
  if (!cleanup_) return;
  kill(id_, SIGKILL);
  cleanup_.reset();
  reap(id_);
}

int Process::wait() {
  const siginfo_t end = awaitEnd(id_);
  cleanup_.reset();
  reap(id_);
  // Where SIGCHLD is ignored the status is lost, and all of `end` is 0.
  if (end.si_code == CLD_EXITED || end.si_pid == 0) return end.si_status;
  throw Error(Code::Io, name_, " was killed by signal ", end.si_status);
}

}  // namespace aotc::support
