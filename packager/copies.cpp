#include "packager/copies.h"

#include <algorithm>
#include <set>

#include "lowering/origins.h"
#include "lowering/prims.h"

namespace aotc::packager {
namespace {

using format::Work;
using lowering::Launch;
using lowering::LoopKernel;

/// Null unless the kernel only copies. A scatter to positions that it looks up does more.
const LoopKernel* asCopy(const lowering::Kernel& kernel) {
  const auto* loop = std::get_if<LoopKernel>(&kernel.body);
  const bool copies = loop != nullptr && loop->others.empty() && loop->target->op == ir::Op::Load &&
                      lowering::onlyMoves(loop->value);
  return copies ? loop : nullptr;
}

class CopyClassifier {
 public:
  explicit CopyClassifier(const lowering::Schedule& schedule) : schedule_(schedule) {
    for (const lowering::Step& step : schedule.steps) {
      if (std::holds_alternative<lowering::ForeignCall>(step.action))
        foreignLocations_.insert(step.location);
      const auto* launch = std::get_if<Launch>(&step.action);
      if (launch == nullptr || isLoop(schedule.kernels[launch->kernel])) continue;
      for (const lowering::Binding& read : launch->reads) operands_.insert(read.tensor);
    }
  }

  Work::Copy reasonFor(const Launch& launch, int location, const LoopKernel& copy) const {
    switch (launch.copyReason) {
      case Launch::CopyReason::HandOver: return Work::CONTROL_FLOW;
      case Launch::CopyReason::KeepOld: return Work::OLD_CONTENTS;
      case Launch::CopyReason::WriteBack: return Work::WRITE_BACK;
      case Launch::CopyReason::None: break;
    }
    using Kind = lowering::Buffer::Kind;
    const int target = launch.operands[0];
    const Kind kind = schedule_.buffers[target].kind;
    if (foreignLocations_.contains(location)) return Work::FOREIGN;
    if (kind == Kind::Input || kind == Kind::State ||
        std::ranges::count(launch.reads, target, &lowering::Binding::buffer) > 0) {
      return Work::WRITE;
    }
    if (operands_.contains(launch.result)) return Work::OPERAND;
    if (ir::contains(copy.value, ir::Op::If)) return Work::JOIN;
    return kind == Kind::Output ? Work::OUTPUT : Work::LAYOUT;
  }

 private:
  static bool isLoop(const lowering::Kernel& kernel) {
    return std::holds_alternative<LoopKernel>(kernel.body) ||
           std::holds_alternative<lowering::ScanKernel>(kernel.body) ||
           std::holds_alternative<lowering::ArgsortKernel>(kernel.body);
  }

  const lowering::Schedule& schedule_;
  std::set<int> foreignLocations_;
  /// The tensors that products and attention read.
  std::set<ir::Value> operands_;
};

}  // namespace

void markCopies(const lowering::Schedule& schedule, format::Provenance& provenance) {
  std::vector<const LoopKernel*> copies(schedule.kernels.size());
  std::ranges::transform(schedule.kernels, copies.begin(), asCopy);
  const CopyClassifier classifier(schedule);
  for (int position = 0; const lowering::Step& step : schedule.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    Work& work = *provenance.mutable_launches(position++);
    const LoopKernel* copy = copies[launch->kernel];
    if (copy == nullptr) continue;
    const int64_t elements = product(schedule.kernels[launch->kernel].extents).hint();
    work.set_copy(classifier.reasonFor(*launch, step.location, *copy));
    work.set_copied_bytes(std::max<int64_t>(elements, 0) * byteSize(copy->value.dtype()));
  }
}

}  // namespace aotc::packager
