#include "lowering/ops/table.h"

#include <algorithm>

#include "ir/parsing.h"
#include "lowering/ops/complex/rules.h"
#include "lowering/ops/einsum.h"
#include "lowering/ops/fft/operators.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/paged.h"
#include "lowering/ops/quantization.h"
#include "lowering/ops/torchvision/operators.h"

namespace aotc::lowering {
namespace {

using ir::split;

Arg parseDefault(std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return {text == "True"};
  if (const std::optional<DType> dtype = ir::parseDType(text)) return {*dtype};
  const std::string_view inner = text.substr(1, text.size() - 2);
  if (text.front() == '\'') return {std::string(inner)};
  if (text.front() == '[') {
    Arg::List items;
    for (const std::string_view item : split(inner, ',')) items.push_back(parseDefault(item));
    return {std::move(items)};
  }
  if (text.find_first_of(".e") != std::string_view::npos) return {std::stod(std::string(text))};
  return {Sym(std::stoll(std::string(text)))};
}

template <typename T>
const T& expect(const Arg& arg, std::string_view name, std::string_view kind) {
  const T* content = arg.getIf<T>();
  if (content == nullptr) throw Unsupported("'{}' must be {}", name, kind);
  return *content;
}

int64_t fixed(const Sym& number, std::string_view name) {
  const std::optional<int64_t> value = number.constant();
  if (!value) throw Unsupported("'{}' may not depend on the inputs, but is {}", name, number.str());
  return *value;
}

}  // namespace

Call::Call(Builder& builder, const Node& node, const std::vector<Parameter>& parameters,
           std::function<Tensor(Value)> lowered)
    : builder_(builder), node_(node), parameters_(parameters), lowered_(std::move(lowered)) {}

const ir::Tensor& Call::traced(size_t result) const {
  return builder_.graph()[node_.results.at(result)];
}

bool Call::has(std::string_view name) const {
  return std::ranges::find(parameters_, name, &Parameter::name) != parameters_.end() &&
         !arg(name).isNone();
}

const Arg& Call::arg(std::string_view name) const {
  if (const Arg* given = node_.aten().find(name)) return *given;
  const auto parameter = std::ranges::find(parameters_, name, &Parameter::name);
  if (parameter == parameters_.end()) throw InternalError("{} has no '{}'", node_.op(), name);
  const std::optional<Arg>& fallback = parameter->defaultValue;
  if (!fallback) throw Unsupported("the argument '{}' is missing", name);
  return *fallback;
}

Tensor Call::tensorOf(const Arg& arg) const {
  if (const auto* value = arg.getIf<Value>()) return lowered_(*value);
  if (const auto* number = arg.getIf<Sym>()) return builder_.number(indexValue(*number));
  if (const auto* real = arg.getIf<double>()) return builder_.number(constant(DType::F64, *real));
  if (const auto* flag = arg.getIf<bool>()) return builder_.number(ir::condition(*flag ? 1 : 0));
  if (const auto* flag = arg.getIf<ir::SymBool>()) {
    return builder_.number(condition(flag->condition));
  }
  if (const auto* real = arg.getIf<ir::SymFloat>()) {
    return builder_.number(indexValue(real->bits, DType::F64));
  }
  throw Unsupported("an argument must be a tensor or a real number");
}

std::optional<Tensor> Call::optionalTensor(std::string_view name) const {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

Tensors Call::tensors(std::string_view name) const {
  Tensors all;
  for (const Arg& item : expect<Arg::List>(arg(name), name, "a list")) {
    all.push_back(tensorOf(item));
  }
  return all;
}

Expr Call::scalar(std::string_view name, DType dtype) const {
  const Tensor one = tensor(name);
  return cast(one(Index(one.rank())), dtype);
}

Sym Call::size(std::string_view name) const { return expect<Sym>(arg(name), name, "an integer"); }

Shape Call::sizes(std::string_view name, size_t count) const {
  Shape all;
  if (const auto* list = arg(name).getIf<Arg::List>()) {
    for (const Arg& item : *list) all.push_back(expect<Sym>(item, name, "a list of integers"));
  } else {
    all.push_back(size(name));
  }
  return all.size() == 1 ? Shape(count, all[0]) : all;
}

int64_t Call::integer(std::string_view name) const { return fixed(size(name), name); }

std::vector<int64_t> Call::integers(std::string_view name, size_t count) const {
  std::vector<int64_t> all;
  for (const Sym& number : sizes(name, count)) all.push_back(fixed(number, name));
  return all;
}

double Call::real(std::string_view name) const {
  const Expr number = scalar(name, DType::F64);
  if (number->op != Op::Constant) throw Unsupported("'{}' may not depend on the inputs", name);
  return number->real;
}

bool Call::flag(std::string_view name) const { return has(name) && real(name) != 0; }

const std::string& Call::text(std::string_view name) const {
  return expect<std::string>(arg(name), name, "a string");
}

DType Call::dtypeOr(DType fallback) const {
  return has("dtype") ? expect<DType>(arg("dtype"), "dtype", "a dtype") : fallback;
}

void OperatorTable::add(std::string_view declaration, const Lowering& lower) {
  const size_t open = declaration.find('(');
  const std::string_view schema = declaration.substr(open);
  std::vector<Parameter> parameters;
  for (const std::string_view text : split(schema.substr(1, schema.size() - 2), ',')) {
    const size_t equals = text.find('=');
    Parameter& parameter = parameters.emplace_back(Parameter{std::string(text.substr(0, equals))});
    if (equals != std::string_view::npos) {
      parameter.defaultValue = parseDefault(text.substr(equals + 1));
    }
  }
  for (const std::string_view shortName : split(ir::trim(declaration.substr(0, open)), ' ')) {
    const bool hasOverload = shortName.find('.') != std::string_view::npos;
    std::string name = fmt::format("{}{}", shortName, hasOverload ? "" : ".default");
    const size_t colons = name.find("::");
    name = colons == std::string::npos ? "aten." + name : name.replace(colons, 2, ".");
    if (!operators_.emplace(name, Operator{name, std::string(schema), parameters, lower}).second) {
      throw InternalError("{} is declared twice", name);
    }
  }
}

void OperatorTable::add(std::initializer_list<std::string_view> declarations,
                        const Lowering& lower) {
  for (const std::string_view declaration : declarations) add(declaration, lower);
}

const Operator* OperatorTable::find(std::string_view name) const {
  const auto found = operators_.find(name);
  return found == operators_.end() ? nullptr : &found->second;
}

const OperatorTable& operatorTable() {
  static const OperatorTable table = [] {
    OperatorTable ops;
    addViewOperators(ops);
    addSplitOperators(ops);
    // After the views, whose copying twins it declares.
    addCopyOperators(ops);
    addCreationOperators(ops);
    addSpecialOperators(ops);
    addDivisionOperators(ops);
    addLogicOperators(ops);
    addCumulativeOperators(ops);
    addRearrangingOperators(ops);
    addMagnitudeOperators(ops);
    addSortingOperators(ops);
    addSelectionOperators(ops);
    addHistogramOperators(ops);
    addScatterOperators(ops);
    addRandomOperators(ops);
    addPolynomialOperators(ops);
    linalg::addEliminationOperators(ops);
    linalg::addTriangularOperators(ops);
    linalg::addHouseholderOperators(ops);
    linalg::addSpectralOperators(ops);
    addPointwiseOperators(ops);
    addActivationOperators(ops);
    addReductionOperators(ops);
    addNormOperators(ops);
    addIndexOperators(ops);
    addMatmulOperators(ops);
    addConvOperators(ops);
    addPoolOperators(ops);
    addBatchNormOperators(ops);
    addPatchOperators(ops);
    addInterpolationOperators(ops);
    addGridOperators(ops);
    addProductOperators(ops);
    addEinsumOperators(ops);
    addEmbeddingOperators(ops);
    addRecurrentOperators(ops);
    addTransformerOperators(ops);
    addDistanceOperators(ops);
    addLossOperators(ops);
    gradients::addActivationOperators(ops);
    gradients::addLossOperators(ops);
    gradients::addNormOperators(ops);
    gradients::addResamplingOperators(ops);
    gradients::addIndexingOperators(ops);
    torchvision::addSuppressionOperators(ops);
    torchvision::addRegionOperators(ops);
    torchvision::addDeformableOperators(ops);
    addExpertOperators(ops);
    addComplexOperators(ops);
    fft::addFourierOperators(ops);
    addScalarOperators(ops);
    addPagedOperators(ops);
    addDecomposedQuantizationOperators(ops);
    addFakeQuantizationOperators(ops);
    addScaledProductOperators(ops);
    addTorchaoOperators(ops);
    return ops;
  }();
  return table;
}

}  // namespace aotc::lowering
