// Checks a plan by playing it, with no knowledge of how it was made.
#include <algorithm>
#include <map>
#include <set>

#include "lowering/foreign/call.h"
#include "lowering/schedule/memory_plan.h"

namespace aotc::lowering {
namespace {

class MemoryVerifier {
 public:
  explicit MemoryVerifier(const Schedule& schedule) : schedule_(schedule) {
    for (int i = 0; i < std::ssize(schedule.buffers); ++i)
      contents_[memoryOf(i)] = schedule.buffers[i].initial;
    for (const Binding& result : schedule.results) updated_.insert(result.buffer);
  }

  void run() {
    playRegion();
    for (const Binding& result : schedule_.results) expect(result);
  }

 private:
  using Memory = std::pair<int, ir::Hash>;
  using Contents = std::map<Memory, Value>;

  /// Buffers at one offset of the arena are the same memory.
  Memory memoryOf(int index) const {
    const Buffer& buffer = schedule_.buffers.at(index);
    const bool inArena = buffer.kind == Buffer::Kind::Arena;
    return {inArena ? -1 : index, inArena ? buffer.offset.hash() : ir::Hash{}};
  }

  void expect(const Binding& held) {
    const Value found = contents_[memoryOf(held.buffer)];
    if (found == held.tensor) return;
    throw InternalError("step {} expects %{} in b{}, which holds %{}", at_, held.tensor.id,
                        held.buffer, found.id);
  }

  /// Forgets whatever would differ had another path been taken.
  void meet(const Contents& other) {
    for (auto& [memory, tensor] : contents_) {
      if (other.at(memory) != tensor) tensor = {};
    }
  }

  /// Stops at the end, or at the next marker of this level.
  void playRegion() {
    for (; at_ < schedule_.steps.size(); ++at_) {
      const auto& action = schedule_.steps[at_].action;
      if (const auto* read = std::get_if<ReadScalar>(&action)) expect(read->source);
      if (const auto* launch = std::get_if<Launch>(&action)) play(*launch);
      if (const auto* call = std::get_if<ForeignCall>(&action)) play(*call);
      if (std::holds_alternative<If>(action)) playBranches();
      if (std::holds_alternative<Loop>(action)) playLoop();
      if (std::holds_alternative<Else>(action) || std::holds_alternative<EndIf>(action) ||
          std::holds_alternative<While>(action) || std::holds_alternative<EndLoop>(action)) {
        return;
      }
    }
  }

  void playAfterMarker() {
    ++at_;
    playRegion();
  }

  void play(const Launch& launch) {
    for (const Binding& read : launch.reads) expect(read);
    write(launch, {launch.result, launch.operands.at(0)});
    for (const Binding& other : launch.otherResults) write(launch, other);
  }

  void write(const Launch& launch, const Binding& written) {
    if (schedule_.buffers[written.buffer].initial != Value{} &&
        !updated_.contains(written.buffer)) {
      throw InternalError("step {} writes to b{}, which is read-only", at_, written.buffer);
    }
    for (const int operand : launch.operands) {
      if (operand == written.buffer || memoryOf(operand) != memoryOf(written.buffer)) continue;
      throw InternalError("step {} writes over its operand b{}", at_, operand);
    }
    contents_[memoryOf(written.buffer)] = written.tensor;
  }

  /// Nothing but the operands in a base may lie in its memory.
  void play(const ForeignCall& call) {
    const std::vector<foreign::Operand>& operands = call.node.as<foreign::Call>().operands;
    for (const Binding& read : call.operands) expect(read);
    for (int k = 0; k < std::ssize(call.written); ++k) {
      const Binding& written = call.written[k];
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool shares = memoryOf(call.operands[i].buffer) == memoryOf(written.buffer);
        if (shares == (operands[i].base == k)) continue;
        throw InternalError("step {} has its operand {} in the wrong memory", at_, i);
      }
      write({}, written);
    }
    for (const Binding& result : call.results) write({}, result);
  }

  void playBranches() {
    Contents other = contents_;
    playAfterMarker();
    std::swap(other, contents_);
    playAfterMarker();
    meet(other);
  }

  /// The second time round starts from what holds in every iteration.
  void playLoop() {
    const size_t start = at_;
    for (const bool isLast : {false, true}) {
      const Contents entry = contents_;
      at_ = start;
      playAfterMarker();
      const Contents exit = contents_;
      playAfterMarker();
      const auto& end = std::get<EndLoop>(schedule_.steps.at(at_).action);
      for (const EndLoop::Carried& carried : end.carried) expect({carried.next, carried.buffer});
      for (const EndLoop::Carried& carried : end.carried)
        contents_[memoryOf(carried.buffer)] = carried.current;
      meet(entry);
      if (!isLast) continue;
      contents_ = exit;
      for (const EndLoop::Carried& carried : end.carried) {
        expect({carried.current, carried.buffer});
        contents_[memoryOf(carried.buffer)] = carried.result;
      }
    }
  }

  const Schedule& schedule_;
  Contents contents_;
  std::set<int> updated_;
  size_t at_ = 0;
};

}  // namespace

void verifyMemory(const Schedule& schedule) { MemoryVerifier(schedule).run(); }

}  // namespace aotc::lowering
