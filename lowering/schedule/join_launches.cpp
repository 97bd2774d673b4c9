#include "lowering/schedule/join_launches.h"

#include <algorithm>
#include <list>
#include <set>
#include <unordered_map>

#include "ir/fields.h"

namespace aotc::lowering {
namespace {

constexpr size_t kMostParts = 4;
/// How many launches a loop may be moved ahead of.
constexpr size_t kMostPassed = 3;
/// Well within what a kernel may take.
constexpr size_t kMostParameters = 64;

/// One launch, as it takes in those that follow it.
class Joiner {
 public:
  Joiner(const Schedule& schedule, Launch first) : schedule_(schedule), launch_(std::move(first)) {
    if (isPlainLoop(launch_)) add(partOf(launch_, launch_.operands), launch_);
  }

  /// False if it has to stay apart.
  bool take(const Launch& next) {
    if (parts_.empty() || parts_.size() == kMostParts || !isPlainLoop(next)) return false;
    const auto isUsed = [&](int buffer) {
      return std::ranges::count(launch_.operands, buffer) > 0;
    };
    const auto isWritten = [&](int buffer) { return written_.contains(buffer); };
    if (isUsed(next.operands[0]) || std::ranges::any_of(next.operands, isWritten)) return false;
    // Moving a loop ahead keeps its result for longer, so that is only for one with the same input.
    if (passed_ > 0 &&
        (canFail(kernelOf(next)) ||
         schedule_.buffers[next.operands[0]].kind != Buffer::Kind::Arena ||
         readByPassed_.contains(next.operands[0]) || std::ranges::none_of(next.operands, isUsed))) {
      return false;
    }

    std::vector<int> operands = launch_.operands;
    std::ranges::remove_copy_if(next.operands, std::back_inserter(operands), isUsed);
    if (operands.size() + symbols_ + kernelOf(next).symbols.size() > kMostParameters) return false;
    Kernel part = partOf(next, operands);
    // What fails is reported, and bars writes, in the order of the launches. So within one launch
    // all that check must check alike, and so must what writes for good after them.
    const std::set<ir::Hash> checks = checksOf(part);
    const bool mustAgree = !checks.empty() || outlastsCall(schedule_.buffers[next.operands[0]]);
    if (!checks_.empty() && mustAgree && checks != checks_) return false;

    launch_.operands = std::move(operands);
    launch_.otherResults.push_back({next.result, next.operands[0]});
    std::ranges::copy(next.reads, std::back_inserter(launch_.reads));
    for (const ir::Origin& origin : next.origins) {
      if (std::ranges::count(launch_.origins, origin.location, &ir::Origin::location) == 0)
        launch_.origins.push_back(origin);
    }
    add(std::move(part), next);
    return true;
  }

  /// Lets later loops be moved ahead of one that stays apart. False if none may.
  bool pass(const Launch& other) {
    readByPassed_.insert(other.operands.begin(), other.operands.end());
    written_.insert(other.operands[0]);
    for (const Binding& result : other.otherResults) written_.insert(result.buffer);
    return !parts_.empty() && !other.isTaken && ++passed_ <= kMostPassed;
  }

  const Launch& launch() const { return launch_; }

  Kernel kernel() const {
    if (parts_.size() < 2) return kernelOf(launch_);
    Kernel joined{.body = JoinedKernel{parts_},
                  .operandCount = static_cast<int>(launch_.operands.size())};
    joined.symbols = findSymbols(joined);
    return joined;
  }

 private:
  const Kernel& kernelOf(const Launch& launch) const { return schedule_.kernels[launch.kernel]; }

  bool isPlainLoop(const Launch& launch) const {
    return kindOf(kernelOf(launch)) == "loop" && launch.otherResults.empty() &&
           launch.copyReason == Launch::CopyReason::None;
  }

  /// The launch's kernel, with the operands and the sites as the joined one numbers them.
  Kernel partOf(const Launch& launch, const std::vector<int>& operands) const {
    const auto renumber = [&](const Expr& x) -> std::optional<Expr> {
      if (x->op == Op::Load) {
        const auto found = std::ranges::find(operands, launch.operands.at(x->source.id));
        return load({static_cast<int>(found - operands.begin())}, x.dtype(), x->indices);
      }
      if (x->op != Op::Check) return std::nullopt;
      const std::vector<Expr>& parts = x->operands;
      return check(parts[0], parts[1], parts[2], parts[3], "",
                   x->location + launch.firstSite - launch_.firstSite);
    };
    Kernel part = kernelOf(launch);
    visitField(std::get<LoopKernel>(part.body), ir::FieldVisitor{.expr = [&](Expr& expr) {
                 expr = rewrite(expr, {.replace = renumber});
               }});
    return part;
  }

  /// Their conditions.
  static std::set<ir::Hash> checksOf(const Kernel& part) {
    const auto& loop = std::get<LoopKernel>(part.body);
    std::set<ir::Hash> conditions;
    for (const Expr* root : {&loop.target, &loop.value}) {
      for (const Expr& x : findAll(*root, Op::Check)) conditions.insert(x->operands[0].hash());
    }
    return conditions;
  }

  void add(Kernel part, const Launch& launch) {
    checks_.merge(checksOf(part));
    written_.insert(launch.operands[0]);
    symbols_ += part.symbols.size();
    parts_.push_back(std::move(part));
  }

  const Schedule& schedule_;
  Launch launch_;
  std::vector<Kernel> parts_;
  std::set<int> written_;
  std::set<ir::Hash> checks_;
  size_t symbols_ = 0;
  size_t passed_ = 0;
  std::set<int> readByPassed_;
};

}  // namespace

void joinLaunches(Schedule& schedule) {
  std::list<Step> steps(schedule.steps.begin(), schedule.steps.end());
  std::vector<Kernel> kernels;
  std::unordered_map<ir::Hash, int, ir::ByHash> numbers;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    auto* launch = std::get_if<Launch>(&step->action);
    if (launch == nullptr) continue;
    Joiner joiner(schedule, *launch);
    for (auto later = std::next(step); later != steps.end();) {
      const auto* next = std::get_if<Launch>(&later->action);
      if (next != nullptr && joiner.take(*next)) {
        later = steps.erase(later);
      } else {
        later = next != nullptr && joiner.pass(*next) ? std::next(later) : steps.end();
      }
    }
    Kernel kernel = joiner.kernel();
    const auto [found, isNew] =
        numbers.try_emplace(hashOf(kernel), static_cast<int>(kernels.size()));
    *launch = joiner.launch();
    launch->kernel = found->second;
    if (!isNew) continue;
    kernel.name = fmt::format("{}_{}", kindOf(kernel), found->second);
    kernels.push_back(std::move(kernel));
  }
  schedule.steps.assign(steps.begin(), steps.end());
  schedule.kernels = std::move(kernels);
}

}  // namespace aotc::lowering
