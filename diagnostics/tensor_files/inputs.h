// Tensors from files, matched to a model's inputs.
#pragma once

#include <aotc/artifact.h>

#include <filesystem>
#include <string>
#include <vector>

namespace aotc::diagnostics {

/// Joins the files. Tensors with no name get those of `names` that no other has, in order. They are
/// read-only. Throws UserError.
std::vector<Argument> readInputs(const std::vector<std::filesystem::path>& paths,
                                 const std::vector<std::string>& names);

/// Only the naming.
void nameInputs(std::vector<Argument>& tensors, const std::vector<std::string>& names);

/// A line that says how to give `tensor` this dtype and rank, to end a message with; or nothing.
std::string adviceOn(const Tensor& tensor, DType dtype, size_t rank);

}  // namespace aotc::diagnostics
