// One graph of an archive, the outermost or a nested one, as a block of nodes.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "exporter/pt2/json.h"
#include "exporter/pt2/scalar.h"
#include "exporter/pt2/symbols.h"
#include "ir/graph.h"

namespace aotc::exporter {

/// Holds the names of one graph. Functions take the archive's Argument records, and throw
/// UserError.
class BlockReader {
 public:
  /// Tensors and locations go to `graph`, and nodes to `block`. All of these outlive the reader.
  BlockReader(const Json& source, Symbols& symbols, ir::Graph& graph, ir::Block& block)
      : source_(source), symbols_(symbols), graph_(graph), block_(block) {}

  /// A scalar that has a name, and the expression that the archive records for it.
  struct NamedScalar {
    const std::string& name;
    Scalar::Kind kind;
    const Json& record;
  };
  std::optional<NamedScalar> namedScalar(const Json& argument) const;
  /// The TensorMeta record of a tensor.
  const Json& metaOf(const std::string& name) const;

  /// Adds the tensor that the archive describes. Its symbols must have been declared.
  ir::Value defineTensor(const std::string& name);
  /// Makes `name` stand for a tensor that already exists.
  void bindTensor(const std::string& name, ir::Value value);
  /// Gives a scalar its recorded value. Its symbols must have been declared.
  Scalar defineScalar(const NamedScalar& scalar);

  void readNodes();

  /// The value of a symbolic or literal int, float or bool.
  std::optional<Scalar> scalarOf(const Json& argument) const;
  /// The tensor that `argument` names; for a scalar, a new one of rank 0.
  ir::Value resultOf(const Json& argument);

 private:
  ir::Value tensorNamed(const Json& record) const;
  std::optional<Scalar> scalarOf(std::string_view tag, const Json& content) const;
  ir::Arg readArg(std::string_view tag, const Json& content);
  ir::Arg readBlock(const Json& source);

  void readNode(const Json& source);
  bool readArithmetic(const Json& source, std::string_view op);
  void readResult(const Json& output, ir::Node& node, std::vector<ir::Node>& checks);
  void readScalarOfBlock(const Json& output, ir::Node& node, std::vector<ir::Node>& checks);
  void bindScalar(const NamedScalar& scalar, ir::Node& node, std::vector<ir::Node>& checks);
  ir::Value defineResult(const std::string& name, std::vector<ir::Sym>& binds);

  const Json& source_;
  Symbols& symbols_;
  ir::Graph& graph_;
  ir::Block& block_;
  std::unordered_map<std::string, ir::Value> tensors_;
  std::unordered_map<std::string, Scalar> scalars_;
  /// The scalars whose value is not the recorded one.
  std::unordered_set<std::string> recomputed_;
  /// The symbols that first appear in the parameters of the current node's blocks.
  std::vector<ir::Sym> blockSymbols_;
};

/// A `prim.assert` node.
ir::Node assertion(const ir::Sym& condition, std::string message, int location);

}  // namespace aotc::exporter
