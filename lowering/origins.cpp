#include "lowering/origins.h"

#include <algorithm>
#include <tuple>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// Copies of copies fuse without limit, and each would list all those before it.
constexpr size_t kMostOrigins = 256;

bool onlyMoves(const Expr& expr, bool mayConvert) {
  bool loads = false;
  bool works = false;
  visit(expr, [&](const Expr& x) {
    loads = loads || x->op == Op::Load;
    works = works || !(x->op == Op::Load || x->op == Op::If || x->op == Op::Index ||
                       x->op == Op::Constant || (mayConvert && x->op == Op::Cast));
  });
  return loads && !works;
}

}  // namespace

bool onlyMoves(const Expr& expr) { return onlyMoves(expr, /*mayConvert=*/false); }

bool computes(const Node& node) {
  if (!node.is<prim::Compute, prim::Scatter>()) return true;
  const Expr& element = node.is<prim::Compute>() ? bodyOf(node) : node.as<prim::Scatter>().value;
  return !onlyMoves(element, /*mayConvert=*/true);
}

std::vector<ir::Origin> originsOf(const Node& node) {
  if (node.origins.empty()) return {{node.location, computes(node)}};
  return node.origins;
}

void mergeOrigins(Node& host, const std::vector<ir::Origin>& origins) {
  if (host.origins.empty()) host.origins = originsOf(host);
  std::vector<ir::Origin>& all = host.origins;
  all.insert(all.end(), origins.begin(), origins.end());
  const auto key = [](const ir::Origin& origin) {
    return std::tuple(!origin.computes, origin.location);
  };
  std::ranges::sort(all, {}, key);
  all.erase(std::ranges::unique(all, {}, key).begin(), all.end());
  if (all.size() > kMostOrigins) all.resize(kMostOrigins);
}

void noteEqual(Graph& graph, Value a, Value b) {
  if (graph[a].imported < 0) graph[a].imported = graph[b].imported;
  if (graph[b].imported < 0) graph[b].imported = graph[a].imported;
}

void noteIfReshape(Graph& graph, Value result, Value source, const Index& index) {
  const ir::Tensor& to = graph[result];
  const ir::Tensor& from = graph[source];
  if ((to.imported < 0) == (from.imported < 0)) return;
  if (product(to.shape) == product(from.shape) &&
      flatten(index, from.shape) == flatten(indexOver(to.shape), to.shape)) {
    noteEqual(graph, result, source);
  }
}

}  // namespace aotc::lowering
