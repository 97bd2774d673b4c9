#include "kernels/host/foreign_call.h"

#include <algorithm>
#include <bit>

#include "ir/complex.h"
#include "lowering/foreign/call.h"

namespace aotc::kernels {
namespace {

namespace foreign = lowering::foreign;

struct Word {
  /// What the code stores: this number, or the address of an operand.
  Sym value;
  std::optional<size_t> operand;
  /// What it then reads back.
  std::optional<Sym> symbol;
  bool isResultAddress = false;
};

class Words {
 public:
  Words(const foreign::Call& call, const std::vector<Sym>& binds) {
    for (const ir::Arg& argument : call.arguments) addArgument(call, argument);
    for (const foreign::Result& result : call.results) {
      if (result.kind == foreign::Result::Kind::Number) all.push_back({.symbol = result.symbol});
      if (result.kind != foreign::Result::Kind::Tensor) continue;
      all.push_back({.isResultAddress = true});
      addLayout(result, binds);
    }
  }

  std::vector<Word> all;

 private:
  void addArgument(const foreign::Call& call, const ir::Arg& arg) {
    const auto addReal = [&](double real) { all.push_back({std::bit_cast<int64_t>(real)}); };
    if (foreign::isTensorArg(arg)) {
      all.push_back({.operand = operands_});
      addLayout(call.operands.at(operands_++), {});
    } else if (const auto parts = complexOf(arg)) {
      addReal(parts->first);
      addReal(parts->second);
    } else if (const auto* list = arg.getIf<ir::Arg::List>()) {
      for (const ir::Arg& item : *list) addArgument(call, item);
    }
    if (const auto* flag = arg.getIf<bool>()) all.push_back({*flag ? 1 : 0});
    if (const auto* flag = arg.getIf<ir::SymBool>()) all.push_back({flag->condition});
    if (const auto* number = arg.getIf<Sym>()) all.push_back({*number});
    if (const auto* real = arg.getIf<double>()) addReal(*real);
    if (const auto* real = arg.getIf<ir::SymFloat>()) all.push_back({real->bits});
  }

  /// Where a size is among `unknown`, the host gives it, and works out the strides.
  void addLayout(const foreign::View& view, const std::vector<Sym>& unknown) {
    const size_t rank = view.shape.size() - (view.isComplex ? 1 : 0);
    bool isKnown = true;
    for (const Sym& size : std::span(view.shape).first(rank)) {
      const bool isFree = std::ranges::count(unknown, size) > 0;
      all.push_back(isFree ? Word{.value = -1, .symbol = size} : Word{size});
      isKnown = isKnown && !isFree;
    }
    for (const Sym& stride : std::span(view.strides).first(rank)) {
      all.push_back({isKnown ? floorDiv(stride, view.isComplex ? 2 : 1) : 0});
    }
  }

  size_t operands_ = 0;
};

}  // namespace

int64_t mostForeignWords(const Schedule& schedule) {
  int64_t most = 0;
  for (const lowering::Step& step : schedule.steps) {
    if (const auto* call = std::get_if<lowering::ForeignCall>(&step.action)) {
      most =
          std::max(most, std::ssize(Words(call->node.as<foreign::Call>(), call->node.binds).all));
    }
  }
  return most;
}

std::vector<Val> emitForeignCall(Emitter& emitter, const lowering::ForeignCall& step,
                                 const Val& words, const std::function<Val(int)>& pointerTo,
                                 const std::function<void()>& invoke) {
  Code& code = emitter.code();
  const auto& call = step.node.as<foreign::Call>();
  const std::vector<Word> all = Words(call, step.node.binds).all;
  for (int64_t at = 0; at < std::ssize(all); ++at) {
    if (const std::optional<size_t> position = all[at].operand) {
      const foreign::Operand& operand = call.operands[*position];
      const Val start = pointerTo(step.operands[*position].buffer).as(operand.dtype);
      code.store(words + at, start + emitter.index(operand.offset));
    } else {
      code.store(words + at, emitter.index(all[at].value));
    }
  }
  invoke();
  std::vector<Val> addresses;
  for (size_t at = 0; at < all.size(); ++at) {
    if (all[at].symbol) emitter.bind(*all[at].symbol, code.integerAt(words, at * sizeof(int64_t)));
    if (all[at].isResultAddress) addresses.push_back(code.pointerAt(words, at * sizeof(int64_t)));
  }
  return addresses;
}

}  // namespace aotc::kernels
