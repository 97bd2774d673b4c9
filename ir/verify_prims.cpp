#include "ir/verify_prims.h"

#include <algorithm>
#include <stdexcept>

#include "ir/fields.h"
#include "ir/float8.h"

namespace aotc::ir {
namespace {

struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool holds, const char* problem) {
  if (!holds) throw Broken(problem);
}

/// Checks a field that ranges over `rank` axes, and returns its dtype. `accumulator` is the dtype
/// of the one that it may use.
DType typeOf(const char* name, const Expr& field, size_t rank,
             std::optional<DType> accumulator = {}) {
  if (!isSet(field)) throw Broken(fmt::format("it has no {}", name));
  for (const Sym& variable : field->freeVariables) {
    if (std::cmp_greater_equal(variable.atom()->id, rank)) {
      throw Broken(
          fmt::format("its {} uses {}, which is outside its domain", name, variable.str()));
    }
  }
  for (const Expr& x : findAll(field, Op::Accumulator)) {
    if (x.dtype() != accumulator) {
      throw Broken(fmt::format("its {} has no accumulator of {}", name, ir::name(x.dtype())));
    }
  }
  return field.dtype();
}

}  // namespace

class PrimVerifier::Rules {
 public:
  Rules(PrimVerifier& verifier, const Node& node)
      : graph_(verifier.graph_), open_(verifier.open_), node_(node) {}

  void operator()(const AtenCall& /*call*/) const {}
  void operator()(const prim::Declare& /*declare*/) const { gives(0); }
  void operator()(const prim::Assert& /*check*/) const { gives(0); }

  void operator()(const prim::Compute& compute) const {
    gives(1 + compute.others.size());
    stores(typeOf("body", compute.body, rank()));
    for (size_t i = 0; i < compute.others.size(); ++i) {
      stores(typeOf("other value", compute.others[i], rank(), compute.body.dtype()), i + 1);
    }
  }

  void operator()(const prim::Scatter& scatter) const {
    gives(1);
    const size_t axes = scatter.extents.size();
    stores(typeOf("target", scatter.target, axes));
    stores(typeOf("value", scatter.value, axes, result().dtype));
    Expr place = scatter.target;
    while (place->op == Op::Let) place = Expr(place->operands[1]);
    require(place->op == Op::Load && place->source == scatter.base,
            "its target is not a load of its base");
    require(graph_[scatter.base].shape.size() == rank(), "its base has another rank");
  }

  void operator()(const prim::Scan& scan) const {
    gives(1);
    require(scan.axis >= 0 && std::cmp_less(scan.axis, rank()), "its axis does not exist");
    const DType carried = typeOf("initial value", scan.initial, 0);
    require(typeOf("step", scan.step, rank(), carried) == carried,
            "its step and its initial value differ in dtype");
  }

  void operator()(const prim::Argsort& sort) const {
    gives(1);
    typeOf("key", sort.key, rank());
    stores(DType::I64);
    require(!sort.extents.empty(), "it has no axis to sort");
    Shape shape = sort.extents;
    shape.back() = sort.count;
    require(result().shape == shape, "its result has another shape than its rows and its count");
    require(!sort.skipped || typeOf("number skipped", *sort.skipped, rank() - 1) == DType::I64,
            "its number skipped is not an i64");
  }

  void operator()(const prim::Product& product) const {
    using Method = prim::Product::Method;
    gives(1);
    const auto isAxis = [&](int axis) { return axis >= 0 && axis < product.rank; };
    require(product.rank < std::ssize(product.extents), "it sums over nothing");
    require(isAxis(product.columns) && std::ranges::all_of(product.batch, isAxis),
            "its columns and its batch are not all axes of its sums");
    const size_t axes = product.extents.size();
    const DType lhs = typeOf("left operand", product.lhs.element, axes);
    const DType rhs = typeOf("right operand", product.rhs.element, axes);
    if (product.method == Method::Unselected) {
      require(lhs == product.accumulator && rhs == lhs, "its operands are not of its sums' dtype");
      require(product.lhs.element->op == Op::Load, "its left operand is not a load");
      require(
          result().shape == Shape(product.extents.begin(), product.extents.begin() + product.rank),
          "its result has another shape than its sums");
    } else {
      const prim::Product::Packing packing = product.rhs.packing.value_or(prim::Product::Packing());
      const DType held = packing.codeBits != 0 ? DType::U8 : heldAs(product.rhs.dtype);
      require(lhs == heldAs(product.lhs.dtype) &&
                  rhs == (packing.depthInterleave != 1 ? DType::U32 : held),
              "its operands are not of the dtypes that it reads");
    }
    for (const prim::Product::Operand* operand : {&product.lhs, &product.rhs}) {
      if (operand->quantization) describes(*operand->quantization, operand->element);
      require(!operand->quantization || product.method == Method::Unselected,
              "it is selected, but has yet to read its codes");
      require(!operand->terms || (product.method == Method::Packed &&
                                  std::ssize(product.extents) == product.rank + 2),
              "it has terms, but no blocks");
    }
    require(!product.rhs.packing || product.method == Method::Packed,
            "its method and its packing disagree");
    require(product.rhs.packing || product.method != Method::Packed ||
                (std::ssize(product.extents) == product.rank + 1 && lhs == rhs && isFloat(rhs)),
            "its kernel cannot pack such an operand");
    if (const auto& window = product.window) {
      const size_t dims = product.rank - 2;
      require(window->image.size() == dims && window->stride.size() == dims &&
                  window->padding.size() == dims && window->dilation.size() == dims,
              "its window has another rank than its image");
    }
    DType dtype = product.accumulator;
    for (const Expr& step : product.epilogues)
      dtype = typeOf("epilogue", step, product.rank, dtype);
    stores(dtype);
  }

  void operator()(const prim::Attention& attention) const {
    constexpr size_t kAxes = prim::Attention::kDepth + 1;
    gives(1);
    require(attention.extents.size() == kAxes, "it does not have six extents");
    const DType dtype = typeOf("query", attention.query, kAxes);
    require(typeOf("key", attention.key, kAxes) == dtype &&
                typeOf("value", attention.value, kAxes) == dtype,
            "its query, key and value differ in dtype");
    require(typeOf("bias", attention.bias, kAxes) == DType::F32 &&
                typeOf("scale", attention.scale, kAxes) == DType::F32,
            "its bias and its scale are not f32");
    require(typeOf("count of queries", attention.queryCount, 1) == DType::I64 &&
                typeOf("count of keys", attention.visible, 2) == DType::I64 &&
                (!attention.hidden || typeOf("hidden keys", *attention.hidden, 2) == DType::I64) &&
                (!attention.row || typeOf("row", *attention.row, 3) == DType::I64),
            "its counts and its row are not i64");
    require((!attention.cap || typeOf("cap", *attention.cap, 3) == DType::F32) &&
                (!attention.sink || typeOf("sink", *attention.sink, 3) == DType::F32),
            "its cap and its sink are not f32");
  }

  void operator()(const prim::Staged& staged) const {
    gives(1);
    require(staged.position.size() == staged.tiles.size(), "a tile's position has another rank");
    require(isSet(staged.stages) && !staged.stages->nodes.empty(), "it has no stages");
    const Block& block = *staged.stages;
    require(block.nodes.back().results == block.results && block.results.size() == 1,
            "its last stage does not give its tile");
    const auto isAlike = [&](Value a, Value b) {
      return graph_[a].dtype == graph_[b].dtype && graph_[a].shape == graph_[b].shape;
    };
    require(std::ranges::equal(staged.operands, block.parameters, isAlike),
            "its operands are unlike its parameters");
    const Tensor& tile = graph_[block.results[0]];
    require(staged.origin.size() == rank() && tile.shape.size() == rank(),
            "its tile has another rank than its result");
    stores(tile.dtype);
  }

  void operator()(const prim::Item& item) const {
    gives(0);
    require(node_.binds.size() == 1, "it does not bind one symbol");
    require(isSet(item.source) != item.value.has_value(), "it needs either a source or a value");
  }

  void operator()(const prim::If& /*start*/) const {
    gives(0);
    open_.push_back(&node_);
  }

  void operator()(const prim::Else& /*middle*/) const {
    gives(0);
    follows<prim::If>();
  }

  void operator()(const prim::EndIf& end) const {
    const prim::Else& other = follows<prim::Else>();
    open_.pop_back();
    passesOn(other.values);
    passesOn(end.values);
    require(other.sizes.size() == node_.binds.size() && end.sizes.size() == node_.binds.size(),
            "a branch does not give a size for each symbol");
  }

  void operator()(const prim::Loop& start) const {
    require(node_.binds.size() == 1, "it does not bind one symbol");
    passesOn(start.values);
    open_.push_back(&node_);
  }

  void operator()(const prim::While& /*test*/) const {
    gives(0);
    follows<prim::Loop>();
  }

  void operator()(const prim::EndLoop& end) const {
    follows<prim::While>();
    open_.pop_back();
    passesOn(end.values);
  }

  void operator()(const prim::View& view) const {
    gives(1);
    stores(typeOf("element", view.element, rank()));
    require(view.element->op == Op::Load, "its element is not a load");
  }

  void operator()(const prim::StridedView& view) const {
    gives(1);
    require(isSet(view.source) && view.strides.size() == rank(),
            "it needs a source, and a stride for each dimension");
  }

  void operator()(const prim::Write& write) const {
    gives(0);
    require(isSet(write.target) && isSet(write.source) &&
                graph_[write.target].dtype == graph_[write.source].dtype,
            "it needs a target and a source of one dtype");
  }

  void operator()(const prim::Foreign& call) const {
    require(node_.results.size() >= call.bases.size(), "it has fewer results than bases");
    for (const prim::Foreign::Operand& operand : call.operands) {
      require(operand.strides.size() == operand.shape.size(), "an operand lacks strides");
      require(operand.base < std::ssize(call.bases), "an operand's base does not exist");
      require((operand.elements ? 1 : 0) + (operand.base >= 0 ? 1 : 0) +
                      (isSet(operand.storage) ? 1 : 0) ==
                  1,
              "an operand does not lie in just one place");
    }
  }

 private:
  const Tensor& result(size_t which = 0) const { return graph_[node_.results[which]]; }
  size_t rank() const { return result().shape.size(); }

  void gives(size_t count) const {
    if (node_.results.size() == count) return;
    throw Broken(fmt::format("it has {} results instead of {}", node_.results.size(), count));
  }

  void stores(DType dtype, size_t which = 0) const {
    if (result(which).dtype == dtype) return;
    throw Broken(fmt::format("it stores {} to {}", name(dtype), name(result(which).dtype)));
  }

  void describes(const prim::Product::Quantization& quantization, const Expr& element) const {
    if (!isSet(quantization.codes)) return;
    const Tensor& codes = graph_[quantization.codes];
    require(codes.dtype == DType::U8 || codes.dtype == DType::I8 || isHalf(codes.dtype),
            "its codes are neither bytes nor halves");
    require(element->op == Op::Load && codes.shape == graph_[element->source].shape &&
                quantization.block.size() == codes.shape.size(),
            "its codes or their blocks do not have the shape of their operand");
  }

  void passesOn(const std::vector<Value>& values) const {
    gives(values.size());
    for (size_t i = 0; i < values.size(); ++i) stores(graph_[values[i]].dtype, i);
  }

  /// Takes the place of the last marker of its region, which is returned.
  template <typename Marker>
  const Marker& follows() const {
    if (open_.empty() || !open_.back()->is<Marker>()) {
      throw Broken(fmt::format("it does not follow a {}", Marker::kName));
    }
    return std::exchange(open_.back(), &node_)->as<Marker>();
  }

  const Graph& graph_;
  std::vector<const Node*>& open_;
  const Node& node_;
};

std::string PrimVerifier::problemOf(const Node& node) {
  try {
    std::visit(Rules(*this, node), node.prim.content());
    return "";
  } catch (const Broken& broken) {
    return broken.what();
  }
}

}  // namespace aotc::ir
