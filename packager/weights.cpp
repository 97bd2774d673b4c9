#include "packager/weights.h"

#include <array>

#include "kernels/generate.h"
#include "loader/library.h"
#include "lowering/ops/builder.h"
#include "packager/link.h"

namespace aotc::packager {
namespace {

const std::byte* firstElement(const exporter::Program& program, const ir::Graph& graph,
                              ir::Value weight) {
  const ir::Tensor& tensor = graph[weight];
  return program.weights.at(weight).storage + tensor.traced->offset.hint() * byteSize(tensor.dtype);
}

void runPrepare(const exporter::Program& program, const lowering::Lowered& lowered,
                const std::vector<void*>& results) {
  std::vector<aotc_abi_tensor> inputs;
  inputs.reserve(lowered.prepareInputs.size());
  for (const ir::Value weight : lowered.prepareInputs) {
    inputs.push_back(
        {const_cast<std::byte*>(firstElement(program, lowered.graph, weight)), nullptr});
  }
  const std::string code =
      link(kernels::generate({{"prepare", &lowered.prepare, kernels::preparationTarget()}}, {}));
  const loader::Library library(loader::bytesOf(code));
  if (const std::optional<loader::Failure> failure =
          loader::runBare(library.function(0), inputs, results)) {
    const lowering::Site& site = lowered.prepare.sites.at(failure->site);
    throw UserError("the model fails whatever its inputs: {}\n  at {}",
                    lowering::quoting(site.message, std::to_string(failure->first),
                                      std::to_string(failure->second)),
                    lowered.graph.source(site.location));
  }
}

}  // namespace

Weights prepareWeights(const exporter::Program& program, const lowering::Lowered& lowered) {
  static constexpr std::array<std::byte, AOTC_ABI_ALIGNMENT> kPadding{};
  size_t preparedBytes = 0;
  for (const lowering::StoredTensor& tensor : lowered.weights) {
    if (!tensor.original) preparedBytes += loader::roundUp(tensor.bytes, AOTC_ABI_ALIGNMENT);
  }
  Weights weights{.prepared = loader::Mapping::anonymous(preparedBytes)};
  std::vector<void*> results;
  std::byte* next = weights.prepared.data();
  int64_t end = 0;
  for (const lowering::StoredTensor& tensor : lowered.weights) {
    weights.pieces.emplace_back(kPadding.data(), tensor.offset - end);
    end = tensor.offset + tensor.bytes;
    if (tensor.original) {
      weights.pieces.emplace_back(firstElement(program, lowered.graph, *tensor.original),
                                  tensor.bytes);
      continue;
    }
    weights.pieces.emplace_back(next, tensor.bytes);
    results.push_back(next);
    next += loader::roundUp(tensor.bytes, AOTC_ABI_ALIGNMENT);
  }
  if (!lowered.prepare.steps.empty()) runPrepare(program, lowered, results);
  return weights;
}

}  // namespace aotc::packager
