// An entry point of the artifact under test, in a session of its own.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "diagnostics/verify/compare.h"
#include "diagnostics/verify/tensor_observer.h"
#include "loader/runtime/session.h"

namespace aotc::diagnostics::verify {

/// Functions throw support::Error, but not for a call that refuses its inputs or fails a check.
class Subject {
 public:
  /// `build` describes the model, and must outlive this.
  Subject(std::shared_ptr<loader::Model> model, const format::Metadata& build, int entry);

  const loader::Model& model() const { return *model_; }
  const loader::Entry& loaded() const { return model_->entries()[position_]; }
  const format::Metadata& build() const { return build_; }
  const format::Entry& entry() const { return build_.entries(position_); }
  const format::Provenance& provenance() const { return provenance_; }

  /// Leaves `inputs` as they are. The results include all the state.
  Outcome call(const Tensors& inputs, uint64_t seed, const Observe& observe = nullptr);
  /// Makes a call from `state` that should give `expected`. What is random may fail by chance, and
  /// so gets a few seeds. A failed call has no key.
  std::optional<Difference> differenceFrom(const Tensors& expected, const Tensors& inputs,
                                           const Tensors& state, bool isRandom);

  void reset() { session_.reset(); }
  Tensors state();
  /// Takes those of the tensors that are its state.
  void setState(const Tensors& tensors);

  std::string explain(const Difference& difference) const;
  /// The names of the results that are not within the plain tolerance of `expected`.
  std::set<std::string> roughAmong(const Tensors& results, const Tensors& expected) const;
  /// Such as "output 'logits'".
  std::string nameOf(std::string_view key) const;
  /// Such as "ids=2x8 mask=2x8".
  std::string sizesOf(const Tensors& inputs) const;

 private:
  std::shared_ptr<loader::Model> model_;
  const format::Metadata& build_;
  int position_;
  format::Provenance provenance_;
  loader::Session session_;
};

/// The end of the message of a check that has passed. It is empty if there are no `names`.
std::string remarkOnRough(const std::set<std::string>& names);

}  // namespace aotc::diagnostics::verify
