#include <algorithm>

#include "tests/cuda/emulator/driver/module.h"
#include "tests/cuda/emulator/handles.h"

namespace emulator {
namespace {

/// Its destructor runs when the last graph, executable and launch that hold it are gone.
using Owned = std::shared_ptr<void>;

struct UserObject {
  Owned owned;
  /// Those of the caller.
  unsigned references;
};

struct Graph {
  std::vector<CUgraphNode> nodes;
  std::vector<Owned> owned;
};

struct Executable {
  Context* context;
  /// Those of the graph that it was instantiated from.
  std::vector<CUgraphNode> origins;
  std::vector<Node> nodes;
  std::vector<Owned> owned;
  /// Each launch waits for the one before, on whichever stream.
  Marker lastLaunch;
};

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;
int64_t liveNodes = 0, liveObjects = 0;
Handles<CUuserObject, UserObject> objects("user object", liveObjects, kInvalid);
Handles<CUgraphNode, Node> nodes("graph node", liveNodes, kInvalid);
Handles<CUgraph, Graph> graphs("graph", counters.live_graphs, kInvalid);
Handles<CUgraphExec, Executable> executables("executable graph", counters.live_graph_execs,
                                             kInvalid);

std::vector<Node> copyNodes(CUgraph graph) {
  std::vector<Node> copies;
  for (CUgraphNode node : graphs[graph].nodes) copies.push_back(nodes[node]);
  return copies;
}

Node& checkedKernel(CUgraphNode node) {
  require(nodes[node].kernel != nullptr, kInvalid, "the node is not a kernel");
  return nodes[node];
}

void releaseObject(CUuserObject object, unsigned count) {
  require(count > 0 && count <= objects[object].references, kInvalid,
          "too many references are released");
  objects[object].references -= count;
  if (objects[object].references == 0) objects.remove(object);
}

}  // namespace

CUgraph makeGraph() { return graphs.add(); }

void addNodes(CUgraph graph, std::vector<Node> captured) {
  for (Node& node : captured) {
    graphs[graph].nodes.push_back(nodes.add(std::make_shared<Node>(std::move(node))));
  }
}

void destroyGraph(CUgraph graph) {
  for (CUgraphNode node : graphs[graph].nodes) nodes.remove(node);
  graphs.remove(graph);
}

extern "C" {

CUresult cuGraphDestroy(CUgraph graph) {
  return driverCall([&] { destroyGraph(graph); });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  return driverCall([&] {
    require(references > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, kInvalid,
            "the references or the flags are wrong");
    const Owned owned(data, [destroy](void* pointer) { runCallback(destroy, pointer); });
    out(object) = objects.add(std::make_shared<UserObject>(UserObject{owned, references}));
  });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return driverCall([&] { releaseObject(object, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return driverCall([&] {
    graphs[graph].owned.push_back(objects[object].owned);
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) releaseObject(object, count);
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* found, size_t* count) {
  return driverCall([&] {
    const std::vector<CUgraphNode>& all = graphs[graph].nodes;
    if (found) std::fill_n(found, out(count), nullptr);
    out(count) = found ? std::min(*count, all.size()) : all.size();
    if (found) std::copy_n(all.begin(), *count, found);
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return driverCall([&] { out(type) = nodes[node].type; });
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  return driverCall([&] {
    // A library's kernel belongs to the runtime, which the driver's interface cannot describe.
    if (nodes[node].type == CU_GRAPH_NODE_TYPE_KERNEL && !nodes[node].kernel) {
      out(parameters) = {};
    } else {
      out(parameters) = checkedKernel(node).kernel->described;
    }
  });
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return driverCall([&] { checkedKernel(node) = kernelNode(*parameters, currentContext()); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return driverCall([&] {
    forbidUnsafeCall();
    out(executable) = executables.add(std::make_shared<Executable>(
        Executable{&currentContext(), graphs[graph].nodes, copyNodes(graph), graphs[graph].owned}));
    ++counters.graph_instantiations;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return driverCall([&] { executables.remove(executable); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return driverCall([&] {
    Executable& found = executables[executable];
    checkedKernel(node);
    const auto place = std::ranges::find(found.origins, node);
    require(place != found.origins.end(), kInvalid, "the node is of another graph");
    found.nodes[place - found.origins.begin()] = kernelNode(*parameters, *found.context);
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo* info) {
  return driverCall([&] {
    std::vector<Node>& old = executables[executable].nodes;
    std::vector<Node> updated = copyNodes(graph);
    out(info) = {CU_GRAPH_EXEC_UPDATE_SUCCESS};
    if (old.size() != updated.size()) {
      info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    } else if (!std::ranges::equal(old, updated, {}, &Node::type, &Node::type)) {
      info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    }
    if (info->result) fail(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    old = std::move(updated);
    executables[executable].owned = graphs[graph].owned;
    ++counters.graph_updates;
  });
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
  return driverCall([&] {
    executables[executable];
    forbidIfCapturing(currentStream(stream));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return driverCall([&] {
    Executable& found = executables[executable];
    Stream& on = currentStream(stream);
    require(on.context == found.context, kInvalid, "the graph belongs to another context");
    forbidIfCapturing(on);
    order(on, found.lastLaunch);
    for (const Node& node : found.nodes) submit(on, node);
    if (!found.owned.empty()) submit(on, {CU_GRAPH_NODE_TYPE_EMPTY, [owned = found.owned] {}});
    found.lastLaunch = on.end();
    ++counters.graph_launches;
  });
}

}  // extern "C"
}  // namespace emulator
