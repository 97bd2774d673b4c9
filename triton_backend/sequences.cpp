#include "triton_backend/sequences.h"

#include <algorithm>

namespace aotc::triton {

Session Sequences::sessionFor(const Request::Sequence& sequence) {
  if (sequence.key.empty()) return artifact_.session();
  if (sequence.starts) {
    open_.insert_or_assign(sequence.key, Open{artifact_.session(), Clock::now()});
    dropAbandoned();
  }
  const auto found = open_.find(sequence.key);
  if (found == open_.end()) {
    throw Error(AOTC_BAD_INPUT, "sequence " + sequence.key + " has no state; start it again");
  }
  found->second.lastUse = Clock::now();
  const Session session = found->second.session;
  if (sequence.ends) open_.erase(found);
  return session;
}

// The server does not say when it gives up on a sequence. Time alone would not tell either, since a
// request can wait in its queue. But it has done so if there are more than it allows at once.
void Sequences::dropAbandoned() {
  const auto lastUse = [](const auto& item) { return item.second.lastUse; };
  while (open_.size() > limits_.count) {
    const auto oldest = std::ranges::min_element(open_, {}, lastUse);
    if (Clock::now() - lastUse(*oldest) <= limits_.idle) return;
    open_.erase(oldest);
  }
}

}  // namespace aotc::triton
