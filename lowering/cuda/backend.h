#pragma once

#include "lowering/backend.h"

namespace aotc::lowering {

/// Products go to vendors' libraries, whose epilogues are fixed.
class CudaBackend final : public Backend {
 public:
  /// Whatever follows from the weights alone is left to `host`, which prepares it.
  explicit CudaBackend(const Backend& host) : host_(host) {}

  Limits limits() const override;
  void select(Graph& graph) const override;
  bool multipliesScaledRows(const Dataflow& flow, const Node& product) const override;
  DType storedType(const Dataflow& flow, const prim::Product& product) const override;
  Fit acceptsEpilogue(const Dataflow& flow, const prim::Product& product) const override;
  bool acceptsOperand(const Graph& graph, const prim::Product& product, Reader reader,
                      const Expr& copy, const Expr& source) const override;

 private:
  const Backend& host_;
};

}  // namespace aotc::lowering
