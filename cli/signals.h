#pragma once

namespace aotc::cli {

/// From now on Ctrl-C, SIGTERM, a hang-up and a closed pipe undo every `support::Cleanup`, and then
/// end the process by that signal. One that is being ignored, as under nohup, stays so.
void handleSignals();

/// Does not return if such a signal has come. Whatever failed since then failed because of it.
void awaitEndIfInterrupted();

}  // namespace aotc::cli
