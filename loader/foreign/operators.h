// The operators that a model calls and its host supplies, as they are found when it is loaded.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader/format/metadata.h"
#include "loader/include/aotc/operator.h"

namespace aotc::loader {

namespace schema {
using ForeignCall = Aotc__Format__ForeignCall;
using ForeignValue = Aotc__Format__ForeignValue;
}  // namespace schema

/// Points into the metadata that it was made from.
class ForeignOperators {
 public:
  /// A place in the code that calls an operator.
  struct Use {
    const schema::ForeignCall* description;
    const char* name;
    const aotc_operator* supplied;
    /// The arguments, and after them the items of their lists, lacking what the code passes.
    std::vector<aotc_value> values;
    /// For each of the description's arguments, its position in `values`.
    std::vector<size_t> positions;
    size_t argumentCount = 0;
    std::vector<aotc_result> results;
  };

  ForeignOperators() = default;
  /// Asks `options.find_operator` for each, and then libtorch. Throws Error, which names every
  /// operator that is missing or has another schema.
  ForeignOperators(const Metadata& metadata, const aotc_load_options& options);

  /// Throws Error if there is none of that number.
  const Use& use(int64_t index) const;

 private:
  struct Release {
    void operator()(aotc_operator* supplied) const;
  };

  std::vector<std::unique_ptr<aotc_operator, Release>> supplied_;
  std::vector<Use> uses_;
};

}  // namespace aotc::loader
