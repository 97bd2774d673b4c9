// How far a tensor is from its reference. `--max-error` bounds the same figure in every command.
#pragma once

#include <optional>

#include "diagnostics/verify/tensors.h"

namespace aotc::diagnostics::verify {

/// Over any number of calls. Both errors are infinite once a dtype or a shape has differed, or the
/// places of NaNs and infinities.
class ErrorSums {
 public:
  ErrorSums() = default;
  ErrorSums(const Tensor& expected, const Tensor& actual);

  void add(const ErrorSums& other);

  bool isFloat() const { return isFloat_; }
  /// Of any one element.
  double greatest() const { return greatest_; }
  /// For floats, the L2 norm of the differences, relative to the reference's. For others, the share
  /// of the elements that differ.
  double relative() const;
  /// Of all elements as one vector. Only floats have one, and only if they are not all zeros.
  std::optional<double> cosine() const;
  /// The least of any row, which runs along the last dimension that is longer than 1.
  std::optional<double> leastCosine() const;

 private:
  struct Products {
    double expected = 0;
    double actual = 0;
    double mixed = 0;

    void add(const Products& other);
    std::optional<double> cosine() const;
  };

  void addFloats(const Tensor& expected, const Tensor& actual);
  void addOthers(const Tensor& expected, const Tensor& actual);
  void noteRow(std::optional<double> cosine);

  bool isFloat_ = false;
  double greatest_ = 0;
  /// Sums of squares, or else counts.
  double wrong_ = 0;
  double all_ = 0;
  Products products_;
  std::optional<double> leastCosine_;
};

}  // namespace aotc::diagnostics::verify
