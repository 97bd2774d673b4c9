#include "kernels/codegen/emitter.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>
#include <utility>

#include "kernels/codegen/math.h"
#include "kernels/codegen/shuffles.h"

namespace aotc::kernels {
namespace {

/// Whether a position lies in [0, extent).
Val isBelow(const Val& position, const Val& extent) {
  return position.code->bitcast(position, DType::U64) < extent.code->bitcast(extent, DType::U64);
}

bool isClampedToI32(const Expr& x) {
  const auto limits = [](const Expr& y, Op op) {
    return y->op == op && y->operands[1]->op == Op::Constant &&
           std::abs(y->operands[1]->real) < 0x1p31;
  };
  return limits(x, Op::Min) && limits(x->operands[0], Op::Max);
}

}  // namespace

Val converted(const Val& x, DType dtype) {
  Emitter emitter(*x.code, {}, {});
  emitter.bind(accumulator(x.dtype), x);
  return emitter.value(cast(accumulator(x.dtype), dtype));
}

int lanesFor(const Sym& extent, int count) {
  const int64_t most = std::clamp<int64_t>(extent.bounds().max, 1, count);
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(most)));
}

bool checksInLoopThatMayBeEmpty(const Expr& x) {
  const auto mayBeEmpty = [](const Sym& k) { return extentOf(k).bounds().min <= 0; };
  return x->op == Op::Reduce && std::ranges::any_of(x->indices, mayBeEmpty) &&
         contains(x, Op::Check);
}

Emitter::Emitter(Code& code, const Val& call, std::vector<Val> operands)
    : code_(code), call_(call), operands_(std::move(operands)) {}

const Val* Emitter::find(const ir::Hash& key) const {
  const auto found = known_.find(key);
  return found == known_.end() ? nullptr : &found->second;
}

Val Emitter::remember(const ir::Hash& key, const Val& value) {
  if (known_.emplace(key, value).second) learned_.push_back(key);
  return value;
}

void Emitter::scoped(const Body& body) {
  const size_t before = learned_.size();
  const Lanes lanes = lanes_;
  const std::optional<int> accumulatorLanes = accumulatorLanes_;
  body();
  for (; learned_.size() > before; learned_.pop_back()) known_.erase(learned_.back());
  lanes_ = lanes;
  accumulatorLanes_ = accumulatorLanes;
}

void Emitter::bind(const Sym& name, const Val& value) {
  if (name.constant()) return;
  if (find(name.atom()->hash) != nullptr) throw InternalError("{} is bound twice", name.str());
  remember(name.atom()->hash, value);
}

void Emitter::bind(const Expr& leaf, const Val& value) {
  if (leaf->op == Op::Accumulator) accumulatorLanes_ = value.lanes;
  remember(leaf.hash(), value);
}

bool Emitter::isVector(const ir::Hash& key) const {
  const Val* value = find(key);
  return value != nullptr && value->lanes > 1;
}

bool Emitter::varies(const Sym& x) const {
  return std::ranges::any_of(x.variables(), [&](const Sym& v) { return isVector(v.atom()->hash); });
}

bool Emitter::varies(const Expr& x) {
  return std::ranges::any_of(x->freeVariables, [&](const Sym& v) { return varies(v); }) ||
         (accumulatorLanes_ > 1 && usesAccumulator(x));
}

bool Emitter::usesAccumulator(const Expr& x) {
  if (const auto found = usesAccumulator_.find(x.hash()); found != usesAccumulator_.end()) {
    return found->second;
  }
  const auto uses = [&](const Expr& operand) { return usesAccumulator(operand); };
  const bool found = x->op == Op::Accumulator || std::ranges::any_of(x->operands, uses);
  return usesAccumulator_[x.hash()] = found;
}

void Emitter::hoist(const Expr& x) {
  std::unordered_set<ir::Hash, ir::ByHash> seen;
  const auto isBound = [&](const Sym& variable) { return find(variable.atom()->hash) != nullptr; };
  const std::function<void(const Expr&)> walk = [&](const Expr& part) {
    if (!seen.insert(part.hash()).second) return;
    if (std::ranges::all_of(part->freeVariables, isBound) &&
        (accumulatorLanes_ || !usesAccumulator(part))) {
      value(part);
    } else if (part->op == Op::If) {
      walk(part->operands[0]);
    } else if (!checksInLoopThatMayBeEmpty(part)) {
      std::ranges::for_each(part->operands, walk);
    }
  };
  walk(x);
}

Val Emitter::value(const Expr& x) {
  if (const Val* known = find(x.hash())) return *known;
  return remember(x.hash(), compute(x));
}

Val Emitter::valueAt(const Expr& x, const Sym& variable, const Val& position) {
  Val result;
  scoped([&] {
    bind(variable, position);
    result = value(x);
  });
  return result;
}

Val Emitter::compute(const Expr& x) {
  switch (x->op) {
    case Op::Constant:
      return isFloat(x.dtype()) ? code_.real(x->real, x.dtype())
                                : code_.integer(x->integer, x.dtype());
    case Op::Index:
      if (x.dtype() == DType::F64) return code_.bitcast(index(x->indices[0]), DType::F64);
      return code_.cast(narrowIndex(x->indices[0]), x.dtype());
    case Op::Load: return load(addressOf(x));
    case Op::Accumulator: throw InternalError("there is no accumulator of {}", name(x.dtype()));
    case Op::Cast: return convert(x);
    case Op::Bitcast: return code_.bitcast(value(x->operands[0]), x.dtype());
    case Op::If: return branch(x);
    case Op::Reduce: reduceTogether({x}); return *find(x.hash());
    case Op::Check: return check(x);
    case Op::Let: return let(x);
    default: break;
  }
  if (const std::optional<Expr> quicker = expandLogistic(x)) return value(*quicker);
  std::vector<Val> operands;
  for (const Expr& operand : x->operands) operands.push_back(value(operand));
  if (x->op >= Op::Exp && x->op <= Op::Cos) return value(expandFunction(x));
  return code_.apply(x->op, std::move(operands));
}

Val Emitter::load(const Address& address) {
  if (address.stride) {
    const std::optional<Val> shuffled =
        loadStrided(address.pointer, *address.stride, address.lanes, lanes_.mask);
    if (shuffled) return *shuffled;
  }
  return address.offsets ? code_.gather(address.pointer, *address.offsets, lanes_.mask)
                         : code_.load(address.pointer, address.lanes, lanes_.mask);
}

Val Emitter::convert(const Expr& x) {
  const Expr& source = x->operands[0];
  const auto [narrow, wide] = std::minmax({source.dtype(), x.dtype()});
  const bool native =
      wide == DType::F32 &&
      (narrow == DType::F16 ? code_.target().convertsHalf
                            : code_.target().roundsToBFloat16 && x.dtype() == DType::BF16);
  if ((isHalf(narrow) || isHalf(wide)) && !native) return value(expandHalfCast(source, x.dtype()));
  // This saves going through an i64, for which only AVX-512 has vectors.
  if (x.dtype() == DType::U8 && isFloat(source.dtype()) && isClampedToI32(source))
    return code_.cast(code_.cast(value(source), DType::I32), x.dtype());
  return code_.cast(value(source), x.dtype());
}

Val Emitter::zero(DType dtype, int lanes) {
  const DType bits = isHalf(dtype) ? DType::U16 : dtype;
  return code_.splat(code_.bitcast(code_.cast(code_.integer(0), bits), dtype), lanes);
}

Val Emitter::let(const Expr& x) {
  const Val position = value(x->operands[0]);
  const auto at = [&](const Val& where) { return valueAt(x->operands[1], x->indices[0], where); };
  if (threads().stopsAtFailure) return at(position);
  const Sym extent = extentOf(x->indices[0]);
  const Val safe = select(isBelow(position, index(extent)), position, 0);
  Var result(zero(x.dtype(), varies(x) ? lanes_.count : 1));
  code_.when(0 < index(less(0, extent)), [&] { result.set(at(safe)); });
  return result.get();
}

Val Emitter::branch(const Expr& x) {
  const Val holds = value(x->operands[0]);
  Var result(zero(x.dtype(), varies(x) ? lanes_.count : 1));
  if (holds.lanes == 1) {
    const auto side = [&](int i) {
      return [&, i] { scoped([&] { result.set(value(x->operands[i])); }); };
    };
    code_.when(holds, side(1), side(2));
    return result.get();
  }
  const auto side = [&](const Expr& chosen, const Val& where) {
    const auto take = [&] { result.set(select(where, value(chosen), result.get())); };
    if (chosen->op == Op::Constant || find(chosen.hash()) != nullptr) return take();
    const Val mask = active(where);
    code_.when(code_.any(mask), [&] {
      scoped([&] {
        lanes_.mask = mask;
        take();
      });
    });
  };
  side(x->operands[2], ~holds);
  side(x->operands[1], holds);
  return result.get();
}

Val Emitter::check(const Expr& x) {
  const Val holds = value(x->operands[0]);
  const Val broken = active(code_.splat(~holds, varies(x) ? lanes_.count : 1));
  code_.rarely(holds.lanes == 1 ? ~holds : code_.any(broken), [&] {
    scoped([&] {
      const Val position = code_.firstOf(broken);
      fail(index(lowering::firstSiteSymbol()) + x->location,
           code_.lane(value(x->operands[2]), position),
           code_.lane(value(x->operands[3]), position));
    });
    if (threads().stopsAtFailure) code_.leave();
  });
  const Val result = value(x->operands[1]);
  // It may be a position, and this one is out of every range.
  return !threads().stopsAtFailure && x.dtype() == DType::I64 ? select(holds, result, -1) : result;
}

void Emitter::fail(const Val& site, const Val& first, const Val& second) {
  threads().reportFailure(call_, site, first, second);
}

// The lets are closed before the element is computed, since it may bind the same variables.
Emitter::Address Emitter::locate(const Expr& x) {
  if (x->op == Op::Load) return addressOf(x);
  const Val position = value(x->operands[0]);
  Address address;
  scoped([&] {
    bind(x->indices[0], position);
    address = locate(x->operands[1]);
  });
  if (position.lanes > 1) return address;
  const Val isValid = isBelow(position, index(extentOf(x->indices[0])));
  address.isValid = address.isValid ? isValid & *address.isValid : isValid;
  return address;
}

void Emitter::withAddress(const Expr& target, const std::function<void(const Val&)>& body) {
  const Address address = locate(target);
  whenValid(address, [&] { body(address.pointer); });
}

void Emitter::whenValid(const Address& address, const Body& body) {
  if (!address.isValid) return body();
  code_.when(*address.isValid, [&] { scoped(body); });
}

void Emitter::commit(const Body& store) {
  if (!guardsStores_) return store();
  code_.when(~threads().hasFailed(call_), store);
}

void Emitter::update(const Expr& target,
                     const std::function<Val(const std::function<Val()>&)>& element) {
  const Address address = locate(target);
  whenValid(address, [&] {
    const Val stored = element([&] { return load(address); });
    commit([&] {
      if (address.lanes == 1)
        return code_.store(address.pointer, code_.lane(stored, code_.integer(0)));
      const Val all = code_.splat(stored, address.lanes);
      if (address.offsets)
        return code_.scatter(address.pointer, *address.offsets, all, lanes_.mask);
      code_.store(address.pointer, all, lanes_.mask);
    });
  });
}

void Emitter::store(const Expr& target, const Val& element) {
  update(target, [&](const auto& /*old*/) { return element; });
}

void Emitter::forEach(const Sym& variable, const Number& begin, const Number& end,
                      const Body& body) {
  code_.loop(begin, end, 1, [&](const Val& i) {
    scoped([&] {
      bind(variable, i);
      body();
    });
  });
}

void Emitter::withLanes(const Lanes& lanes, const Body& body) {
  scoped([&] {
    lanes_ = lanes;
    const bool narrow = lanes.count > 1 && lanes.variable.bounds().max < (1 << 30);
    const Val first = code_.cast(lanes.first, narrow ? DType::I32 : DType::I64);
    bind(lanes.variable, first + code_.iota(lanes.count, first.dtype));
    body();
  });
}

void Emitter::forLanes(const Sym& variable, const Number& begin, const Number& end, int count,
                       std::optional<int64_t> left, const Body& body) {
  const Val stop = end.in(code_);
  const bool whole = count == 1 || left == 0;
  const Val tail = whole ? stop : stop & code_.integer(-count);
  if (extentOf(variable).bounds().max >= count) {
    code_.loop(begin, tail, count,
               [&](const Val& first) { withLanes({variable, first, count}, body); });
  }
  if (whole) return;
  code_.when(tail < stop, [&] {
    const Val rest = left ? code_.integer(*left, DType::I32) : code_.cast(stop - tail, DType::I32);
    withLanes({variable, tail, count, code_.iota(count, DType::I32) < rest}, body);
  });
}

void Emitter::forLanes(const Sym& variable, int count, const Body& body) {
  const Sym extent = extentOf(variable);
  forLanes(variable, 0, index(extent), count, mod(extent, count).constant(), body);
}

}  // namespace aotc::kernels
