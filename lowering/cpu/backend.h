#pragma once

#include "lowering/backend.h"

namespace aotc::lowering {

/// Products go to microkernels over packed weights, and any elementwise work can be their epilogue.
class CpuBackend final : public Backend {
 public:
  Limits limits() const override;
  void select(Graph& graph) const override;
  DType storedType(const Dataflow& flow, const prim::Product& product) const override;
  Fit acceptsEpilogue(const Dataflow& flow, const prim::Product& product) const override;
  bool acceptsOperand(const Graph& graph, const prim::Product& product, Reader reader,
                      const Expr& copy, const Expr& source) const override;
};

}  // namespace aotc::lowering
