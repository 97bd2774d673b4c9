// The operators that compile natively. Each is declared once: its schema and its lowering.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

struct Parameter {
  std::string name;
  std::optional<Arg> defaultValue;
};

/// One use of an operator: its arguments by name, with defaults filled in. An accessor throws
/// Unsupported if the argument is of another kind.
class Call {
 public:
  Call(Builder& builder, const Node& node, const std::vector<Parameter>& parameters,
       std::function<Tensor(Value)> lowered);

  Builder& builder() const { return builder_; }
  const Node& node() const { return node_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// What export recorded about a result.
  const ir::Tensor& traced(size_t result = 0) const;

  /// False for None, and for a parameter that this overload lacks.
  bool has(std::string_view name) const;
  const Arg& arg(std::string_view name) const;
  /// A tensor, or a Python number of any kind.
  Tensor tensor(std::string_view name) const { return tensorOf(arg(name)); }
  Tensor tensorOf(const Arg& arg) const;
  std::optional<Tensor> optionalTensor(std::string_view name) const;
  Tensors tensors(std::string_view name) const;
  /// The first argument.
  Tensor self() const { return tensor(parameters_.at(0).name); }
  /// A number, or a tensor of one element, in `dtype`.
  Expr scalar(std::string_view name, DType dtype) const;

  Sym size(std::string_view name) const;
  /// A list of integers. One integer, alone or in a list, is repeated `count` times.
  Shape sizes(std::string_view name, size_t count = 1) const;
  /// As `size` and `sizes`, for those that cannot depend on the inputs.
  int64_t integer(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name, size_t count = 1) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  /// The `dtype` argument, or `fallback` if there is none.
  DType dtypeOr(DType fallback) const;

 private:
  Builder& builder_;
  const Node& node_;
  const std::vector<Parameter>& parameters_;
  std::function<Tensor(Value)> lowered_;
};

/// A lowering's results, flattened.
struct Results {
  Results() = default;
  Results(Tensor one) : tensors{std::move(one)} {}   // NOLINT(google-explicit-constructor)
  Results(Tensors all) : tensors(std::move(all)) {}  // NOLINT(google-explicit-constructor)
  Results(std::initializer_list<Tensor> all) : tensors(all) {}
  Tensors tensors;
};

using Lowering = std::function<Results(const Call&)>;

struct Operator {
  std::string name;    ///< Such as "aten.add.Tensor".
  std::string schema;  ///< Its parameters as declared, such as "(self, other, alpha=1)".
  std::vector<Parameter> parameters;
  Lowering lower;
};

/// The parameters that the operators which make a new tensor have in common.
inline constexpr std::string_view kTensorOptions =
    "dtype=None, layout=None, device=None, pin_memory=None";

class OperatorTable {
 public:
  /// Declares ATen operators that share parameters and a lowering:
  /// "add.Tensor add.Scalar (self, other, alpha=1)". A name with no overload is the default one.
  /// One outside ATen starts with its namespace, as in "torchvision::nms".
  /// Defaults are written as in ATen's schemas, and a dtype by its IR name.
  void add(std::string_view declaration, const Lowering& lower);
  /// Several declarations with one lowering.
  void add(std::initializer_list<std::string_view> declarations, const Lowering& lower);

  const Operator* find(std::string_view name) const;
  const std::map<std::string, Operator, std::less<>>& all() const { return operators_; }

 private:
  std::map<std::string, Operator, std::less<>> operators_;
};

/// The table with every family in it.
const OperatorTable& operatorTable();

// The families, one to a file.
void addViewOperators(OperatorTable& ops);
void addCopyOperators(OperatorTable& ops);
void addCreationOperators(OperatorTable& ops);
void addSpecialOperators(OperatorTable& ops);
void addDivisionOperators(OperatorTable& ops);
void addLogicOperators(OperatorTable& ops);
void addSplitOperators(OperatorTable& ops);
void addCumulativeOperators(OperatorTable& ops);
void addRearrangingOperators(OperatorTable& ops);
void addMagnitudeOperators(OperatorTable& ops);
void addSortingOperators(OperatorTable& ops);
void addSelectionOperators(OperatorTable& ops);
void addHistogramOperators(OperatorTable& ops);
void addScatterOperators(OperatorTable& ops);
void addRandomOperators(OperatorTable& ops);
void addPolynomialOperators(OperatorTable& ops);
void addPointwiseOperators(OperatorTable& ops);
void addActivationOperators(OperatorTable& ops);
void addReductionOperators(OperatorTable& ops);
void addNormOperators(OperatorTable& ops);
void addIndexOperators(OperatorTable& ops);
void addMatmulOperators(OperatorTable& ops);
void addConvOperators(OperatorTable& ops);
void addPoolOperators(OperatorTable& ops);
void addBatchNormOperators(OperatorTable& ops);
void addPatchOperators(OperatorTable& ops);
void addInterpolationOperators(OperatorTable& ops);
void addGridOperators(OperatorTable& ops);
void addProductOperators(OperatorTable& ops);
void addEmbeddingOperators(OperatorTable& ops);
void addRecurrentOperators(OperatorTable& ops);
void addTransformerOperators(OperatorTable& ops);
void addDistanceOperators(OperatorTable& ops);
void addLossOperators(OperatorTable& ops);
void addExpertOperators(OperatorTable& ops);
void addScalarOperators(OperatorTable& ops);
namespace linalg {
void addEliminationOperators(OperatorTable& ops);
void addTriangularOperators(OperatorTable& ops);
void addHouseholderOperators(OperatorTable& ops);
void addSpectralOperators(OperatorTable& ops);
}  // namespace linalg

}  // namespace aotc::lowering
