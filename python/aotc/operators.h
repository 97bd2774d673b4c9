// Supplies a model's foreign operators from `torch.ops`, through aotc/_foreign.py.
#pragma once

#include <aotc/operator.h>
#include <nanobind/nanobind.h>

namespace aotc::python {

/// As `aotc_load_options::find_operator`. It takes the interpreter's lock.
const char* findOperator(void* context, const char* name, aotc_operator* found) noexcept;

/// What an operator last raised on this thread, or None. It is then forgotten.
nanobind::object takeOperatorException();

}  // namespace aotc::python
