#include "cli/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <system_error>
#include <thread>

#include "support/cleanup.h"

namespace aotc::cli {
namespace {

std::atomic<int> received = 0;
sem_t arrival;

/// Next to nothing may be done in a handler, so it wakes a thread.
void onSignal(int number) {
  int none = 0;
  if (received.compare_exchange_strong(none, number)) sem_post(&arrival);
}

void endOnSignal() {
  while (sem_wait(&arrival) != 0) {
  }
  support::Cleanup::undoAll();
  // A shell stops its loop or script only if we die of the signal.
  std::signal(received, SIG_DFL);
  std::raise(received);
  _exit(128 + received);  // The first process of a container does not.
}

}  // namespace

void handleSignals() {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then gives an error that can be reported.
  std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, children's statuses would be lost.
  support::Cleanup::enable();
  sem_init(&arrival, 0, 0);
  try {
    std::thread(endOnSignal).detach();
  } catch (const std::system_error&) {
    return;  // Under a limit on threads, everything else still works.
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = onSignal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

void awaitEndIfInterrupted() {
  while (received != 0) pause();
}

}  // namespace aotc::cli
