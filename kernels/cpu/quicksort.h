// A vector quicksort of i64s. A library has one for each target, which all of its sorts call.
#pragma once

#include <string>

#include "kernels/codegen/module.h"

namespace aotc::kernels {

/// How many i64s it takes at once: one, where lanes cannot be permuted by a vector of positions.
int sortLanes(const Target& target);
/// The lanes where `holds`, and then the others, each in their order. `words` has `sortLanes`.
Val partitionLanes(const Val& words, const Val& holds);

std::string quicksortSymbol(const Target& target);
void defineQuicksort(Module& module, const Target& target);

/// Permutes `count` words so that the places [first, last) hold what they would if all were sorted.
/// That takes linear time if those are few, and no input makes it quadratic.
void quicksort(const Val& words, const Val& count, const Number& first, const Number& last);

}  // namespace aotc::kernels
