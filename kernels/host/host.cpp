#include "kernels/host/host.h"

#include "ir/blocks.h"
#include "kernels/codegen/emitter.h"
#include "kernels/host/foreign_call.h"
#include "loader/format/abi.h"
#include "lowering/prims.h"
#include "lowering/schedule/cost.h"

namespace aotc::kernels {
namespace {

using lowering::Buffer;

constexpr size_t kStepsInBlock = 64;

template <typename... Kinds>
bool isAny(const lowering::Step& step) {
  return (std::holds_alternative<Kinds>(step.action) || ...);
}

/// For each step, the inputs that are no longer needed after it. Such a step is in no branch or
/// loop, and comes after the guards.
std::vector<std::vector<int>> findFinishedInputs(const Schedule& schedule,
                                                 const std::vector<lowering::Lifetime>& lifetimes) {
  std::vector<std::vector<int>> inputs(schedule.steps.size());
  for (size_t b = 0; b < lifetimes.size(); ++b) {
    if (schedule.buffers[b].kind == Buffer::Kind::Input && lifetimes[b].last >= 0) {
      inputs[lifetimes[b].last].push_back(schedule.buffers[b].position);
    }
  }
  std::vector<int> waiting;
  int depth = 0;
  for (size_t at = 0; at < inputs.size(); ++at) {
    const lowering::Step& step = schedule.steps[at];
    const bool closes = isAny<lowering::EndIf, lowering::EndLoop>(step);
    depth += (isAny<lowering::If, lowering::Loop>(step) ? 1 : 0) - (closes ? 1 : 0);
    waiting.insert(waiting.end(), inputs[at].begin(), inputs[at].end());
    inputs[at].clear();
    if (depth == 0 && (closes || isAny<lowering::Launch, lowering::ForeignCall>(step)))
      inputs[at].swap(waiting);
  }
  return inputs;
}

int64_t mostDimensions(const Schedule& schedule) {
  int64_t most = 0;
  for (const lowering::Step& step : schedule.steps) {
    if (const auto* launch = std::get_if<lowering::Launch>(&step.action))
      most = std::max(most, std::ssize(launch->shape));
  }
  return most;
}

class HostFunction {
 public:
  HostFunction(Code& code, const Val& call, const Function& function, const Backend& backend)
      : code_(code),
        call_(call),
        function_(function),
        schedule_(*function.schedule),
        backend_(backend),
        emitter_(code, call, {}),
        foreignCalls_(function.firstForeignCall),
        requested_(schedule_.buffers.size()) {}

  /// Makes the function report its launches, if the host asks for that, and otherwise call
  /// `ignore`. Branches around the reports would take most of the memory that compiling needs.
  void offerLaunches(const Val& ignore) {
    for (const Kernel& kernel : schedule_.kernels) costs_.emplace_back(kernel);
    const Val host = code_.pointerAt(call_, offsetof(aotc_abi_call, host));
    constexpr int64_t kHook = offsetof(aotc_abi_host, end_launch);
    Var begin(ignore);
    Var end(ignore);
    code_.when(kHook < code_.integerAt(host, offsetof(aotc_abi_host, struct_bytes)), [&] {
      code_.when(~code_.isNull(code_.pointerAt(host, kHook)), [&] {
        begin.set(code_.pointerAt(host, offsetof(aotc_abi_host, begin_launch)));
        end.set(code_.pointerAt(host, kHook));
      });
    });
    beginLaunch_ = begin.get();
    endLaunch_ = end.get();
  }

  void emit() {
    emitter_.bind(Sym::symbol("seed", {}, 0),
                  code_.integerAt(call_, offsetof(aotc_abi_call, seed)));
    emitter_.bind(ir::blocksSymbol(), code_.integerAt(call_, offsetof(aotc_abi_call, blocks)));
    released_.resize(schedule_.steps.size());
    const std::vector<lowering::Lifetime> lifetimes = lifetimesOf(schedule_);
    for (int b = 0; b < std::ssize(lifetimes); ++b) {
      const Buffer::Kind kind = schedule_.buffers[b].kind;
      const bool isOwned = kind == Buffer::Kind::Dynamic || kind == Buffer::Kind::Foreign;
      if (isOwned && lifetimes[b].last >= 0) released_[lifetimes[b].last].push_back(b);
    }
    finished_ = findFinishedInputs(schedule_, lifetimes);
    emitSteps();
    for (const lowering::Binding& result : schedule_.results) pointerTo(result.buffer);
    code_.leave(code_.integer(0, DType::I32));
  }

 private:
  /// Emits up to the end of the schedule, or to the marker that ends the current region.
  void emitSteps() {
    for (; at_ < schedule_.steps.size(); ++at_) {
      const bool ends = std::visit(
          [&](const auto& action) {
            if constexpr (requires { emitStep(action); }) emitStep(action);
            return !requires { emitStep(action); };
          },
          schedule_.steps[at_].action);
      if (ends) return;
      if (at_ % kStepsInBlock == kStepsInBlock - 1) code_.endBlock();
      for (const int b : released_[at_]) {
        const bool isResult = schedule_.buffers[b].kind == Buffer::Kind::Foreign;
        service(
            isResult ? offsetof(aotc_abi_host, release_result) : offsetof(aotc_abi_host, release),
            {pointerTo(b)}, false);
      }
      for (const int input : finished_[at_])
        service(offsetof(aotc_abi_host, done_with_input), {code_.integer(input)}, false);
    }
  }

  /// Emits the steps after the current one, and stops at the next marker of its level.
  void emitRegion() {
    ++at_;
    emitSteps();
  }

  const lowering::EndIf& endOfBranch() const {
    for (size_t at = at_, depth = 0;; ++at) {
      const auto& action = schedule_.steps.at(at).action;
      if (std::holds_alternative<lowering::If>(action)) ++depth;
      const auto* end = std::get_if<lowering::EndIf>(&action);
      if (end != nullptr && --depth == 0) return *end;
    }
  }

  void emitStep(const lowering::If& branch) {
    requestArena();
    const lowering::EndIf& end = endOfBranch();
    std::vector<Var> symbols;
    std::vector<Var> pointers;
    for (size_t i = 0; i < end.symbols.size(); ++i) symbols.emplace_back(code_.integer(0));
    for (size_t i = 0; i < end.buffers.size(); ++i) pointers.emplace_back(code_.null());
    const auto side = [&] {
      emitter_.scoped([&] {
        emitRegion();
        for (size_t i = 0; i < symbols.size(); ++i) symbols[i].set(emitter_.index(end.symbols[i]));
        for (size_t i = 0; i < pointers.size(); ++i) {
          pointers[i].set(pointerTo(end.buffers[i]));
          requested_[end.buffers[i]].reset();
        }
      });
    };
    // Through a variable, so that both sides are walked even if the condition is a constant.
    code_.when(Var(~eq(emitter_.index(branch.condition), 0)).get(), side, side);
    for (size_t i = 0; i < symbols.size(); ++i) emitter_.bind(end.symbols[i], symbols[i].get());
    for (size_t i = 0; i < pointers.size(); ++i) requested_[end.buffers[i]] = pointers[i].get();
  }

  void emitStep(const lowering::Loop& loop) {
    requestArena();
    Var iteration(code_.integer(0));
    emitter_.scoped([&] {
      code_.loopWhile(
          [&] {
            emitter_.bind(loop.iteration, iteration.get());
            emitRegion();
            return ~eq(
                emitter_.index(std::get<lowering::While>(schedule_.steps[at_].action).condition),
                0);
          },
          [&] {
            emitRegion();
            iteration.set(iteration.get() + 1);
          });
    });
  }

  /// A count that would wrap becomes one that no host can give.
  Val bytesToRequest(const Sym& bytes) {
    constexpr int64_t kTooMany = int64_t{1} << 62;
    if (bytes.bounds().max < kTooMany) return emitter_.index(bytes);
    return select(roughly(bytes) < kTooMany, emitter_.index(bytes), kTooMany);
  }

  /// As an f64, which does not wrap.
  Val roughly(const Sym& x) {
    Val total = code_.real(static_cast<double>(x.constantTerm()), DType::F64);
    for (const ir::Term& term : x.terms()) {
      Val product = code_.real(static_cast<double>(term.coefficient), DType::F64);
      for (const auto& atom : term.factors) product = product * roughly(atom);
      total = total + product;
    }
    return total;
  }

  Val roughly(const std::shared_ptr<const ir::Atom>& atom) {
    const std::vector<Sym>& operands = atom->operands;
    if (atom->kind == ir::AtomKind::Max) return maximum(roughly(operands[0]), roughly(operands[1]));
    if (atom->kind == ir::AtomKind::FloorDiv && operands[1].constant() > 0)
      return roughly(operands[0]) / operands[1].hint();
    return code_.cast(emitter_.index(Sym::of(atom)), DType::F64);
  }

  void requestArena() {
    if (!arena_)
      arena_ =
          service(offsetof(aotc_abi_host, arena), {bytesToRequest(schedule_.arenaBytes)}, true);
  }

  void emitStep(const lowering::Launch& launch) {
    const Kernel& kernel = schedule_.kernels[launch.kernel];
    std::vector<Val> arguments = {call_};
    for (const int buffer : launch.operands) arguments.push_back(pointerTo(buffer));
    for (const Sym& symbol : kernel.symbols) {
      arguments.push_back(
          emitter_.index(symbol == lowering::firstSiteSymbol() ? launch.firstSite : symbol));
    }
    ifObservable([&] {
      const lowering::KernelCost& cost = costs_[launch.kernel];
      code_.call(*beginLaunch_,
                 {call_, code_.integer(launches_++), emitter_.index(cost.operations()),
                  emitter_.index(cost.bytes(schedule_, launch))});
    });
    code_.call(launcherOf(function_, kernel), arguments);
    ifObservable([&] { code_.call(*endLaunch_, {call_, arguments.at(1), openSizes(launch)}); });
    if (canFail(kernel) || needsScratch(kernel)) stopIfFailed();
  }

  /// The sizes of the launch's result that are not fixed.
  Val openSizes(const lowering::Launch& launch) {
    int count = 0;
    for (const Sym& size : launch.shape) {
      if (size.constant()) continue;
      if (!sizes_) sizes_ = code_.array(DType::I64, mostDimensions(schedule_));
      code_.store(*sizes_ + count++, emitter_.index(size));
    }
    return count == 0 ? code_.null() : *sizes_;
  }

  void emitStep(const lowering::ForeignCall& call) {
    if (!words_) words_ = code_.array(DType::I64, mostForeignWords(schedule_) + 1);
    const std::vector<Val> results = emitForeignCall(
        emitter_, call, *words_, [&](int buffer) { return pointerTo(buffer); },
        [&] {
          service(offsetof(aotc_abi_host, call_operator), {code_.integer(foreignCalls_++), *words_},
                  true);
        });
    for (size_t i = 0; i < results.size(); ++i) requested_[call.results[i].buffer] = results[i];
  }

  void emitStep(const lowering::ReadSize& read) {
    const Val shape = inputField(read.input, offsetof(aotc_abi_tensor, shape));
    emitter_.bind(read.symbol, code_.load(shape.as(DType::I64) + read.dimension));
  }

  void emitStep(const lowering::ReadScalar& read) {
    const DType stored = read.dtype == DType::Bool ? DType::Bool : DType::I64;
    const Val source = pointerTo(read.source.buffer).as(stored);
    const std::optional<Val> copy = read.onHost ? std::nullopt : backend_.fetch(call_, source);
    if (copy) stopIfFailed();
    emitter_.bind(read.symbol, code_.cast(code_.load(copy.value_or(source)), DType::I64));
  }

  void emitStep(const lowering::Define& define) {
    emitter_.bind(define.symbol, emitter_.index(define.value));
  }

  void emitStep(const lowering::Assert& check) {
    code_.rarely(eq(emitter_.index(check.condition), 0), [&] {
      emitter_.scoped([&] {
        emitter_.fail(code_.integer(check.site), emitter_.index(check.first),
                      emitter_.index(check.second));
      });
      code_.leave(code_.integer(1, DType::I32));
    });
  }

  void ifObservable(const Code::Body& body) {
    if (endLaunch_) emitter_.scoped(body);
  }

  void stopIfFailed() { stopIf(~eq(code_.integerAt(call_, offsetof(aotc_abi_call, failed)), 0)); }

  void stopIf(const Val& failed) {
    code_.rarely(failed, [&] { code_.leave(code_.integer(1, DType::I32)); });
  }

  Val service(size_t offset, std::vector<Val> arguments, bool givesMemory) {
    arguments.insert(arguments.begin(), call_);
    const Val host = code_.pointerAt(call_, offsetof(aotc_abi_call, host));
    const Val memory = code_.call(code_.pointerAt(host, offset), arguments, givesMemory);
    if (givesMemory) stopIf(code_.isNull(memory));
    return memory;
  }

  Val inputField(int input, size_t offset) {
    const Val inputs = code_.pointerAt(call_, offsetof(aotc_abi_call, inputs));
    return code_.pointerAt(inputs, input * sizeof(aotc_abi_tensor) + offset);
  }

  /// Memory is requested from the host when it is first needed.
  Val pointerTo(int index) {
    const Buffer& buffer = schedule_.buffers[index];
    std::optional<Val>& requested = requested_[index];
    switch (buffer.kind) {
      case Buffer::Kind::Input: return inputField(buffer.position, offsetof(aotc_abi_tensor, data));
      case Buffer::Kind::State:
        return code_.pointerAt(code_.pointerAt(call_, offsetof(aotc_abi_call, state)),
                               buffer.position * sizeof(void*));
      case Buffer::Kind::Weights:
        return code_.pointerAt(call_, offsetof(aotc_abi_call, weights)) +
               emitter_.index(buffer.offset);
      case Buffer::Kind::Arena: requestArena(); return *arena_ + emitter_.index(buffer.offset);
      case Buffer::Kind::Output:
        if (!requested) requested = requestOutput(buffer);
        return *requested;
      case Buffer::Kind::Dynamic:
        if (!requested)
          requested =
              service(offsetof(aotc_abi_host, allocate), {bytesToRequest(buffer.bytes)}, true);
        return *requested;
      case Buffer::Kind::Foreign: return requested.value();
    }
    throw InternalError("buffer {} is of no known kind", index);
  }

  Val requestOutput(const Buffer& buffer) {
    const Val shape = code_.array(DType::I64, std::ssize(buffer.shape) + 1);
    for (int d = 0; d < std::ssize(buffer.shape); ++d)
      code_.store(shape + d, emitter_.index(buffer.shape[d]));
    return service(offsetof(aotc_abi_host, output), {code_.integer(buffer.position), shape}, true);
  }

  Code& code_;
  Val call_;
  const Function& function_;
  const Schedule& schedule_;
  const Backend& backend_;
  Emitter emitter_;
  /// For each step, the buffers that it is the last to use and that the host allocated.
  std::vector<std::vector<int>> released_;
  std::vector<std::vector<int>> finished_;
  std::vector<lowering::KernelCost> costs_;
  std::optional<Val> beginLaunch_;
  std::optional<Val> endLaunch_;
  int64_t launches_ = 0;
  int64_t foreignCalls_;
  std::optional<Val> words_;
  std::optional<Val> sizes_;
  size_t at_ = 0;
  std::optional<Val> arena_;
  std::vector<std::optional<Val>> requested_;
};

}  // namespace

void defineHostFunction(Module& module, const Function& function, const Backend& backend) {
  const std::string name = symbolOf(function);
  const std::string ignore = name + ".ignore";
  if (function.isObservable) module.define({ignore}, [](Code&, const std::vector<Val>&) {});
  module.define({name, {Module::Type::Pointer}, Module::Type::I32},
                [&](Code& code, const std::vector<Val>& parameters) {
                  HostFunction host(code, parameters[0], function, backend);
                  if (function.isObservable) host.offerLaunches(code.function(ignore));
                  host.emit();
                });
}

void defineQuery(Module& module, const std::vector<std::string>& functions,
                 const std::function<Val(Code&)>& deviceCode) {
  const Module::Signature signature{AOTC_ABI_QUERY_SYMBOL,
                                    {Module::Type::I32},
                                    Module::Type::Pointer,
                                    Module::Visibility::Exported};
  module.define(signature, [&](Code& code, const std::vector<Val>& parameters) {
    std::vector<Val> addresses;
    addresses.reserve(functions.size());
    for (const std::string& name : functions) addresses.push_back(code.function(name));
    const Val model = code.constantRecord({code.integer(AOTC_ABI_VERSION, DType::U32),
                                           code.integer(sizeof(aotc_abi_model), DType::U32),
                                           code.integer(std::ssize(functions)),
                                           code.constantRecord(addresses), deviceCode(code)});
    code.leave(select(parameters[0] < AOTC_ABI_VERSION, code.null(), model));
  });
}

}  // namespace aotc::kernels
