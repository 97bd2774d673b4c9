// Takes a checkpoint as it was published, and gives the tensors that a model's recipe asks for.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "loader/format/metadata.h"
#include "loader/include/aotc/aotc.h"
#include "loader/names.h"

namespace aotc::loader {

/// Renames, widens and joins tensors where that loses nothing, and drops the buffers that libraries
/// once saved. Whatever else does not fit is passed on as it is, for the recipe to refuse.
class MatchedWeights {
 public:
  /// Points into the first two arguments, and `weights` must be consistent. Throws Error.
  MatchedWeights(const schema::Weights& weights, std::span<const aotc_argument> given,
                 ThreadPool& pool);

  std::span<const aotc_argument> tensors() const { return tensors_; }

 private:
  /// As the parameter, or one of its parts, is held. Throws Error for another float8 than its own.
  aotc_tensor converted(const aotc_argument& given, const schema::Parameter& parameter);
  /// As `tensor`, or a copy of it in `dtype` if that holds all of its values.
  aotc_tensor widened(const aotc_tensor& tensor, aotc_dtype dtype);
  aotc_tensor joined(const schema::Parameter& parameter,
                     std::span<const aotc_argument* const> parts);

  ThreadPool& pool_;
  std::vector<aotc_argument> tensors_;
  std::list<Mapping> copies_;
};

}  // namespace aotc::loader
