// An archive's graph, run by eager PyTorch in a child process: python/aotc/_eager.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "diagnostics/verify/archive.h"
#include "support/file.h"
#include "support/process.h"
#include "support/scratch_directory.h"

namespace aotc::diagnostics::verify {

/// For each input, a shape; or none, to keep that input as it is.
using Shapes = std::vector<std::optional<Shape>>;

/// Those of the export's example, and none for Python scalars.
Shapes exampleShapes(const format::Entry& entry);

/// It carries state from call to call, as a session does. Functions throw UserError.
class Eager {
 public:
  /// The archive must have the entry's signature. With no threads, torch chooses.
  Eager(const Archive& archive, const format::Metadata& build, const format::Entry& entry,
        const std::vector<std::filesystem::path>& opLibraries, int threads);

  void reset();
  /// Replaces these of the archive's, and resets.
  void setWeights(const Tensors& weights);

  /// Takes those of the tensors that are its state.
  void setState(const Tensors& tensors);

  /// Inputs that are like `sample`, so that they are likely to be valid. Seed 0 changes only what
  /// has another shape. `zeros` makes integers so, which suits any index.
  Tensors vary(const Tensors& sample, const Shapes& shapes, int seed, bool zeros = false);

  struct Call : Outcome {
    /// The keys of the state that it left as it was.
    std::set<std::string> same;
    bool isRandom = false;
  };
  Call call(const Tensors& inputs);

  // The rest are about the last call, which they make again.

  /// What may excuse a difference from its results.
  Tensors sensitivity();

  /// Nodes' first values, with their sensitivity. Leaves in `keys` those that it had no room
  /// for, and leaves out those that it never met.
  Tensors trace(std::vector<std::string>& keys);

  /// The keys of the values in which a NaN arose. Those whose NaN reached a result come first.
  std::vector<std::string> nanMakers();

  /// Keeps other first values for some nodes. Returns the keys of those that it can use, in the
  /// order in which it meets them.
  std::vector<std::string> setSubstitutes(const Tensors& values);
  /// The result of this key, when the first `count` of those take the place of its own values.
  Tensor substitute(size_t count, const std::string& result);

 private:
  nlohmann::json ask(const nlohmann::json& request);
  /// These two name the files through which tensors go and come.
  std::string sent(const Tensors& tensors) const;
  std::string answer() const { return scratch_.file("answer.safetensors"); }
  [[noreturn]] void explainEnd();

  support::ScratchDirectory scratch_;
  support::Descriptor channel_;
  std::optional<support::Process> child_;
};

}  // namespace aotc::diagnostics::verify
