// What an exporter gives to the rest of the compiler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace aotc::exporter {

/// A tensor that the model's library saves in place of a parameter, or of a part of one.
struct SavedPart {
  std::string name;
  std::vector<int64_t> shape;
  /// Where its elements lie in the parameter, if that is row-major.
  std::vector<int64_t> strides;
  int64_t offset = 0;
};

/// A weight where it lies in the archive. Its dtype, shape and strides are those of its graph
/// input, whose traced layout is the true one; every element is known to lie inside the storage.
struct Weight {
  /// The start of its storage, which tied and overlapping weights share. The traced offset has not
  /// been added. Aligned to the element.
  const std::byte* storage = nullptr;
  /// The input that nodes read for it: itself, or the first of those that it is tied to.
  ir::Value read;
  /// The name of another that shared its memory, or may have, and was stored apart. Often empty.
  std::string sharer;
  /// For a u8 input that holds the bytes of a float8 weight: torch's name for that one's dtype.
  std::string float8;
  /// It starts as zeros, which the archive leaves out, so it has no storage. Its first size may be
  /// a multiple of `ir::blocksSymbol`.
  bool isBlank = false;
};

/// A leaf of the arguments' or the result's pytree.
struct Leaf {
  /// The path joined by dots, or output_N for an output with no key.
  std::string name;
  /// The value that export baked in, as JSON. The other leaves are, in order, the graph's inputs
  /// of role Argument, or its results.
  std::optional<std::string> constant;
  /// A Python int, float or bool, which the graph holds as a tensor of rank 0.
  bool isScalar = false;
  /// A complex tensor, which the artifact takes or gives with a last dimension of 2.
  bool isComplex = false;
  /// For a constant that is a whole argument: whether it is `forward`'s default, if that is known.
  std::optional<bool> isDefault;
};

struct Signature {
  std::string inputTree;  ///< As torch serializes a tree spec.
  std::string outputTree;
  std::vector<Leaf> inputs;
  std::vector<Leaf> outputs;
  std::vector<std::string> argumentNames;
  std::map<std::string, std::vector<std::string>> namedTupleFields;
};

struct Program {
  /// ATen operators, after one `prim.assert(condition, message)` for each guard.
  ir::Graph graph;
  Signature signature;
  /// For each graph input that is not an argument.
  std::map<ir::Value, Weight> weights;
  /// By a parameter's name.
  std::map<std::string, std::vector<SavedPart>> savedParts;
  /// For a program that has `ir::blocksSymbol`: its default, and a value that suits the example.
  int64_t blocks = 0;
  int64_t exampleBlocks = 0;
  std::string torchVersion;
  /// Tracing may have made assumptions about sizes that the archive does not record.
  bool lacksGuards = false;
  /// One pass of a training step, which runs among others and should hold as little as it can.
  bool isTrainingPass = false;
  /// For whoever compiles it.
  std::vector<std::string> warnings;
  /// The whole file.
  std::span<const std::byte> archive;
  /// Its pages may be discarded, and are then read again.
  bool isMapped = false;
  /// Keeps the file and the weights' memory mapped.
  std::shared_ptr<const void> storage;
};

}  // namespace aotc::exporter
