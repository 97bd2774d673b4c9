#include "exporter/pt2/aliases.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "ir/complex.h"
#include "ir/float8.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using ir::Value;

int64_t countOf(const StoredTensor& tensor) {
  uint64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  return static_cast<int64_t>(count);
}

/// Just past its last element.
int64_t endOf(const StoredTensor& tensor) {
  int64_t end = tensor.offset + 1;
  for (size_t d = 0; d < tensor.shape.size(); ++d) end += (tensor.shape[d] - 1) * tensor.strides[d];
  return end;
}

bool fillsStorageInOrder(const StoredTensor& tensor) {
  int64_t stride = 1;
  for (size_t d = tensor.shape.size(); d-- > 0; stride *= tensor.shape[d]) {
    if (tensor.shape[d] != 1 && tensor.strides[d] != stride) return false;
  }
  return std::cmp_equal(stride * byteSize(tensor.dtype), tensor.storage.data.size());
}

/// Which units of its storage it lies in. `unit` divides the size of an element.
std::vector<bool> unitsOf(const StoredTensor& tensor, int64_t unit) {
  std::vector<bool> marks(tensor.storage.data.size() / unit);
  const int64_t width = byteSize(tensor.dtype) / unit;
  const int64_t start = tensor.offset * width;
  int64_t end = start + width;
  std::fill(marks.begin() + start, marks.begin() + end, true);
  // By doubling, since a view that overlaps itself can have far more elements than its storage.
  for (size_t d = tensor.shape.size(); d-- > 0;) {
    for (int64_t done = 1; done < tensor.shape[d] && tensor.strides[d] != 0;) {
      const int64_t more = std::min(done, tensor.shape[d] - done);
      const int64_t shift = more * tensor.strides[d] * width;
      for (int64_t at = end; at-- > start;) {
        if (marks[at]) marks[at + shift] = true;
      }
      end += shift;
      done += more;
    }
  }
  return marks;
}

// These two take tensors with equal storages.

/// Whether `view` can be taken of `owner`, which must have no gaps.
bool liesWithin(const StoredTensor& view, const StoredTensor& owner) {
  return view.dtype == owner.dtype && endOf(owner) - owner.offset == countOf(owner) &&
         owner.offset <= view.offset && endOf(view) <= endOf(owner);
}

bool overlap(const StoredTensor& a, const StoredTensor& b) {
  const int64_t unitOfA = byteSize(a.dtype);
  const int64_t unitOfB = byteSize(b.dtype);
  if (countOf(b) == 0 || endOf(a) * unitOfA <= b.offset * unitOfB ||
      endOf(b) * unitOfB <= a.offset * unitOfA) {
    return false;
  }
  if (liesWithin(a, b)) return true;
  const std::vector<bool> inA = unitsOf(a, std::gcd(unitOfA, unitOfB));
  const std::vector<bool> inB = unitsOf(b, std::gcd(unitOfA, unitOfB));
  for (size_t at = 0; at < inA.size(); ++at) {
    if (inA[at] && inB[at]) return true;
  }
  return false;
}

bool haveOneStorage(const StoredTensor& a, const StoredTensor& b) {
  return !a.storage.data.empty() && a.storage.data.data() == b.storage.data.data();
}

/// Whether its storage was made for a larger tensor, which was not saved along with it.
bool isPartOfAnother(const StoredTensor& tensor, const std::vector<NamedWeight>& weights) {
  return std::ranges::none_of(weights, [&](const NamedWeight& weight) {
    const StoredTensor& other = weight.stored;
    return haveOneStorage(tensor, other) && countOf(other) > 0 && other.offset == 0 &&
           std::cmp_equal(endOf(other) * byteSize(other.dtype), other.storage.data.size()) &&
           countOf(other) >= endOf(other);
  });
}

/// Such as zeros or ones, which are equal to others by chance.
bool isUniform(const StoredTensor& tensor) {
  const std::string_view bytes = tensor.storage.text();
  const size_t unit = std::min<size_t>(byteSize(tensor.dtype), bytes.size());
  return bytes.substr(unit) == bytes.substr(0, bytes.size() - unit);
}

bool haveOneLayout(const StoredTensor& a, const StoredTensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides && a.offset == b.offset;
}

void requireEqual(ir::Graph& graph, Value a, Value b, const std::string& message) {
  const ir::Shape shape = graph[a].shape;
  const Value close = graph.add({.dtype = ir::DType::Bool, .shape = shape});
  const Value all = graph.add({.dtype = ir::DType::Bool});
  graph.body.nodes.insert(
      std::ranges::find_if(graph.body.nodes,
                           [](const ir::Node& node) { return !node.is<ir::prim::Assert>(); }),
      {{ir::AtenCall{"aten.isclose.default",
                     {{"self", {a}},
                      {"other", {b}},
                      {"rtol", {0.0}},
                      {"atol", {0.0}},
                      {"equal_nan", {true}}}},
        {close}},
       {ir::AtenCall{"aten.all.default", {{"self", {close}}}}, {all}},
       {ir::AtenCall{"aten._assert_async.msg", {{"self", {all}}, {"assert_msg", {message}}}}}});
}

class RepeatFinder {
 public:
  RepeatFinder(const Archive& archive, Program& program)
      : archive_(archive), program_(program), graph_(program.graph), used_(valuesRead(graph_)) {
    const std::vector<Leaf>& leaves = program.signature.inputs;
    for (size_t input = 0, leaf = 0; input < graph_.inputs.size(); ++input) {
      if (graph_.inputs[input].role != ir::Role::Argument) continue;
      while (leaves[leaf].constant) ++leaf;
      if (!leaves[leaf].isScalar)
        inputs_.push_back({leaves[leaf].name, graph_.body.parameters[input], leaf});
      ++leaf;
    }
  }

  void amongInputs() {
    for (const Input& lost : inputs_) {
      const auto kept = std::ranges::find_if(inputs_, [&](const Input& other) {
        if (!mayStandFor(other.value, lost.value)) return false;
        const StoredTensor* a = exampleOf(lost);
        const StoredTensor* b = exampleOf(other);
        return a == nullptr || b == nullptr || (haveOneStorage(*a, *b) && haveOneLayout(*a, *b));
      });
      if (kept == inputs_.end()) continue;
      report(lost.name, lost.value, *kept,
             exampleOf(lost) != nullptr && exampleOf(*kept) != nullptr);
    }
  }

  /// Tracing keeps the input, and loses the weight.
  void among(const std::vector<NamedWeight>& weights) {
    for (const NamedWeight& lost : weights) {
      if (program_.weights.at(lost.value).read != lost.value) continue;
      for (const Input& kept : inputs_) {
        if (!mayStandFor(kept.value, lost.value)) continue;
        const StoredTensor* example = exampleOf(kept);
        if (example != nullptr && (!haveOneLayout(*example, lost.stored) ||
                                   example->storage.text() != lost.stored.storage.text())) {
          continue;
        }
        // Counts and zeros are equal by chance.
        report(lost.name, lost.value, kept,
               example != nullptr && isFloat(example->dtype) && !isUniform(*example));
        break;
      }
    }
  }

 private:
  /// A tensor argument.
  struct Input {
    std::string name;
    Value value;
    size_t leaf;
  };

  bool mayStandFor(Value kept, Value lost) const {
    const auto haveOneExample = [](const ir::Sym& a, const ir::Sym& b) {
      return a.hint() == b.hint();
    };
    return used_.contains(kept) && !used_.contains(lost) &&
           graph_[kept].dtype == graph_[lost].dtype &&
           std::ranges::equal(graph_[kept].shape, graph_[lost].shape, haveOneExample);
  }

  /// Null if it was not saved.
  const StoredTensor* exampleOf(const Input& input) {
    if (!sample_) {
      sample_.emplace();
      try {
        sample_ = archive_.sampleInputs();
      } catch (const UserError& error) {
        spdlog::debug("cannot read the sample inputs: {}", error.what());
      }
    }
    if (sample_->size() != program_.signature.inputs.size()) return nullptr;
    const std::optional<StoredTensor>& tensor = (*sample_)[input.leaf].tensor;
    return tensor ? &*tensor : nullptr;
  }

  void report(const std::string& name, Value lost, const Input& kept, bool isSure) {
    constexpr std::string_view kHelp = "\n  help: export again with a tensor for each";
    if (!isSure) {
      program_.warnings.push_back(fmt::format(
          "the graph never reads '{}'; if the example had one tensor for that and for '{}', it "
          "reads the second in place of the first{}",
          name, kept.name, kHelp));
      return;
    }
    program_.warnings.push_back(
        fmt::format("'{}' and '{}' must be equal, since the example had one tensor for both{}",
                    name, kept.name, kHelp));
    requireEqual(graph_, lost, kept.value, program_.warnings.back());
  }

  const Archive& archive_;
  Program& program_;
  ir::Graph& graph_;
  const std::set<Value> used_;
  std::vector<Input> inputs_;
  /// Read only if it is needed.
  std::optional<std::vector<SavedLeaf>> sample_;
};

}  // namespace

Sharing sharingOf(const NamedWeight& constant, const std::vector<NamedWeight>& weights,
                  const Annotations& annotations) {
  const StoredTensor& view = constant.stored;
  Sharing found;
  if (countOf(view) == 0) return found;
  auto known = weights.end();
  if (annotations.owners) {
    const auto owner = annotations.owners->find(constant.name);
    if (owner == annotations.owners->end()) return found;
    known = std::ranges::find(weights, owner->second, &NamedWeight::name);
    if (known == weights.end()) return found;
  }
  for (const NamedWeight& weight : weights) {
    const StoredTensor& stored = weight.stored;
    if (weight.role == ir::Role::Constant ||
        stored.storage.data.size() != view.storage.data.size() ||
        (annotations.owners && !haveOneStorage(stored, known->stored))) {
      continue;
    }
    if (stored.storage.text() != view.storage.text()) continue;
    const bool isShown = annotations.owners || isPartOfAnother(stored, weights);
    if (!isShown && fillsStorageInOrder(view)) continue;
    if (!overlap(view, stored)) continue;
    if (found.suspect == nullptr) found.suspect = &weight;
    found.isSure = annotations.owners || !isUniform(view);
    if (found.isSure || isShown || isPartOfAnother(view, weights)) found.sharers.push_back(&weight);
    const bool isHeldAsItIs = !isComplex(view.dtype) && !isFloat8(view.dtype);
    if (found.isSure && liesWithin(view, stored) && isHeldAsItIs) found.owner = &weight;
  }
  return found;
}

void checkRepeatedInputs(const Archive& archive, const std::vector<NamedWeight>& weights,
                         Program& program) {
  RepeatFinder finder(archive, program);
  finder.amongInputs();
  finder.among(weights);
}

}  // namespace aotc::exporter
