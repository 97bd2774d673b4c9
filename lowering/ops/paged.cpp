#include "lowering/ops/paged.h"

#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// A CPU's stack, or a GPU's shared memory, then still has room for a few keys.
constexpr int64_t kDeepestPagedHead = 1024;

bool hasFixedDepth(const Tensor& cache) {
  const int64_t depth = cache.size(3).constant().value_or(0);
  return depth > 0 && depth <= kDeepestPagedHead;
}

Tensor ofRank(const Call& call, std::string_view name, int rank) {
  Tensor x = call.tensor(name);
  if (x.rank() != rank)
    throw Unsupported("'{}' must have {} dimensions, not {}", name, rank, x.rank());
  return x;
}

Tensor integers(const Call& call, std::string_view name, int rank) {
  const Tensor x = ofRank(call, name, rank);
  if (!isInteger(x.dtype)) throw Unsupported("'{}' must hold integers", name);
  return convert(x, DType::I64);
}

/// `value`, or a failure whose message quotes two i64s.
Expr checked(const Call& call, const Expr& holds, const Expr& value, const Expr& first,
             const Expr& second, std::string message) {
  return ir::check(holds, value, first, second, std::move(message), call.node().location);
}

void writeCache(const Call& call, const Tensor& fresh, const Tensor& cache) {
  Builder& builder = call.builder();
  const Tensor slots = integers(call, "slot_mapping", 1);
  builder.require(equal(slots.size(0), fresh.size(0)), "there are {0} slots for {1} tokens",
                  slots.size(0), fresh.size(0));
  for (const int d : {-2, -1}) {
    builder.require(equal(fresh.size(d), cache.size(d)),
                    "a size of {0} does not suit the cache's {1}", fresh.size(d), cache.size(d));
  }
  const Sym capacity = cache.size(0) * cache.size(1);
  const auto target = [&](const Index& i) {
    const Expr slot = slots({i[0]});
    const Expr position =
        checked(call, (slot >= -1) & (slot < indexValue(capacity)), slot, slot,
                indexValue(capacity), "slot {0} is out of range for a cache of {1} tokens");
    // A scatter skips a position of -1. The casts keep that from being folded into the index.
    return let(bitcast(bitcast(position, DType::U64), DType::I64), capacity, [&](const Sym& k) {
      return cache(concat(unflatten(k, sliceOf(cache.shape, 0, 2)), {i[1], i[2]}));
    });
  };
  builder.write(cache, builder.scatter(
                           cache, fresh.shape, target,
                           [&](const Index& i, const Expr&) { return fresh(i); }, false));
}

/// The batch is the requests, and then two runs of tokens that see no key: those before the first
/// request, and those after the last. The heads that share keys count as neighbouring queries, so
/// that the cache is read once for them all.
class PagedAttention {
 public:
  explicit PagedAttention(const Call& call)
      : call_(call),
        builder_(call.builder()),
        query_(ofRank(call, "query", 3)),
        keys_(ofRank(call, "key_cache", 4)),
        values_(ofRank(call, "value_cache", 4)),
        table_(integers(call, "block_table", 2)),
        lengths_(integers(call, "seq_lens", 1)),
        starts_(integers(call, "query_start_loc", 1)),
        tokens_(query_.size(0)),
        requests_(lengths_.size(0)),
        group_(floorDiv(query_.size(1), keys_.size(2))),
        longest_(table_.size(1) * keys_.size(1)) {
    if (mathType(query_.dtype) != DType::F32 || !hasFixedDepth(keys_) || !hasFixedDepth(values_)) {
      throw Unsupported("it takes float32 or half precision, and heads of a fixed depth up to {}",
                        kDeepestPagedHead);
    }
    builder_.require(equal(group_ * keys_.size(2), query_.size(1)), "{0} heads cannot share {1}",
                     query_.size(1), keys_.size(2));
    builder_.require(equal(query_.size(2), keys_.size(3)), "queries of depth {0} meet keys of {1}",
                     query_.size(2), keys_.size(3));
    for (int d = 0; d < 3; ++d) {
      builder_.require(equal(keys_.size(d), values_.size(d)),
                       "the caches differ in a size: {0} and {1}", keys_.size(d), values_.size(d));
    }
    builder_.require(equal(table_.size(0), requests_),
                     "the block table has {0} rows for {1} requests", table_.size(0), requests_);
    builder_.require(equal(starts_.size(0), requests_ + 1),
                     "query_start_loc has {0} elements, but needs {1}", starts_.size(0),
                     requests_ + 1);
  }

  Tensor emit() const {
    const Shape domain = {requests_ + 2,   tokens_ * group_, keys_.size(2),
                          values_.size(3), longest_,         keys_.size(3)};
    const Index i = indexOver(domain);
    const Sym isRequest = less(i[0], requests_);
    const Expr first =
        guarded(equal(i[0], requests_), ir::indexValue(0), start(min(i[0], requests_)));
    const Expr end =
        guarded(less(requests_, i[0]), indexValue(tokens_), start(isRequest * (i[0] + 1)));
    const Expr count = checked(
        call_, (first >= 0) & (first <= end) & (end <= indexValue(tokens_)), end - first, first,
        end, "query_start_loc must rise, within the number of tokens, but goes from {0} to {1}");
    const Expr visible =
        guarded(isRequest, cached(i[0], count) + indexValue(floorDiv(i[1], group_) + 1), 0);
    const Expr token = first + indexValue(floorDiv(i[1], group_));
    const Sym head = i[2] * group_ + mod(i[1], group_);
    const Expr query = let(token, tokens_, [&](const Sym& t) { return query_({t, head, i[5]}); });
    const auto suitsQuery = [&](const Tensor& cache) {
      return cache.dtype == query_.dtype || byteSize(cache.dtype) == 1;
    };
    const prim::Attention fused{
        .extents = domain,
        .query = widen(query),
        .key = scaled(keys_, "key_scales", i, i[5]),
        .value = scaled(values_, "value_scales", i, i[3]),
        .bias = constant(DType::F32, 0),
        .scale = call_.has("scale") ? call_.scalar("scale", DType::F32)
                                    : constant(DType::F32, 1 / std::sqrt(keys_.size(3).hint())),
        .queryCount = count * indexValue(group_),
        .visible = visible,
        .hidden = hidden(visible),
        .cap = cap(),
        .sink = sink(head),
        .row = token * indexValue(query_.size(1)) + indexValue(head),
        .isBatchInvariant = true,
        .operands = suitsQuery(keys_) && suitsQuery(values_) ? query_.dtype : DType::F32};
    const Tensor rows =
        builder_.emit(fused, DType::F32, {tokens_ * query_.size(1), values_.size(3)});
    return reshape(convert(rows, query_.dtype), with(query_.shape, 2, values_.size(3)));
  }

 private:
  Expr start(const Sym& request) const { return starts_({request}); }

  /// How many of the request's tokens come before its `count` new ones.
  Expr cached(const Sym& request, const Expr& count) const {
    const Expr length = lengths_({request});
    const Expr fits =
        checked(call_, length <= indexValue(longest_), length, length, indexValue(longest_),
                "a sequence of {0} tokens is longer than its blocks, which hold {1}");
    return checked(call_, count <= length, fits, length, count,
                   "a sequence of {0} tokens cannot have {1} new ones") -
           count;
  }

  /// How many of the visible keys lie before the window, or in earlier chunks.
  std::optional<Expr> hidden(const Expr& visible) const {
    const Sym window = call_.size("window");
    const Sym chunk = call_.size("chunk");
    if (window == 0 && chunk == 0) return std::nullopt;
    const Expr beforeWindow = guarded(less(0, window), maximum(visible - indexValue(window), 0), 0);
    const Expr beforeChunk = let(maximum(visible - 1, 0), longest_, [&](const Sym& position) {
      return indexValue(position - mod(position, max(chunk, 1)));
    });
    return chunk == 0 ? beforeWindow
                      : maximum(beforeWindow, guarded(less(0, chunk), beforeChunk, 0));
  }

  std::optional<Expr> cap() const {
    const Expr given = call_.scalar("softcap", DType::F32);
    if (given->op != Op::Constant) throw Unsupported("'softcap' must be a constant");
    return given->real == 0 ? std::nullopt : std::optional(given);
  }

  std::optional<Expr> sink(const Sym& head) const {
    if (!call_.has("sinks")) return std::nullopt;
    const Tensor sinks = ofRank(call_, "sinks", 1);
    builder_.require(equal(sinks.size(0), query_.size(1)), "there are {0} sinks for {1} heads",
                     sinks.size(0), query_.size(1));
    return cast(sinks({head}), DType::F32);
  }

  Expr scaled(const Tensor& cache, std::string_view name, const Index& i, const Sym& depth) const {
    const Expr stored = cast(element(cache, i, depth), DType::F32);
    if (!call_.has(name)) return stored;
    const Tensor scales = ofRank(call_, name, 4);
    for (int d = 0; d < 4; ++d) {
      const Sym wanted = d == 3 ? 1 : cache.size(d);
      builder_.require(equal(scales.size(d), wanted), "scales have a size of {0}, but need {1}",
                       scales.size(d), wanted);
    }
    return stored * cast(element(scales, i, 0), DType::F32);
  }

  Expr element(const Tensor& cache, const Index& i, const Sym& depth) const {
    const Expr block = table_({i[0], floorDiv(i[4], cache.size(1))});
    return builder_.lookup(block, cache.size(0), false, [&](const Sym& k) {
      return cache({k, mod(i[4], cache.size(1)), i[2], depth});
    });
  }

  const Call& call_;
  Builder& builder_;
  Tensor query_;
  Tensor keys_;
  Tensor values_;
  Tensor table_;
  Tensor lengths_;
  Tensor starts_;
  Sym tokens_;
  Sym requests_;
  /// How many heads share one of the cache's.
  Sym group_;
  Sym longest_;
};

}  // namespace

void addPagedOperators(OperatorTable& ops) {
  ops.add("aotc::_within (value, most, message)", [](const Call& c) {
    const Tensor value = integers(c, "value", 1);
    const Expr most = integers(c, "most", 1)({0});
    return c.builder().compute(value.shape, [&](const Index& i) {
      const Expr x = value(i);
      return checked(c, (x >= 0) & (x <= most), x, x, most, c.text("message"));
    });
  });
  ops.add("aotc::write_paged_cache (key, value, key_cache, value_cache, slot_mapping)",
          [](const Call& c) {
            writeCache(c, ofRank(c, "key", 3), ofRank(c, "key_cache", 4));
            writeCache(c, ofRank(c, "value", 3), ofRank(c, "value_cache", 4));
            return Results();
          });
  ops.add(
      "aotc::paged_attention (query, key_cache, value_cache, block_table, seq_lens, "
      "query_start_loc, scale=None, window=0, *, chunk=0, softcap=0., sinks=None, "
      "key_scales=None, value_scales=None)",
      [](const Call& c) { return PagedAttention(c).emit(); });
}

}  // namespace aotc::lowering
