// Supplies foreign operators from libtorch's dispatcher. plugin.h has the contracts.
#pragma once

#include "loader/include/aotc/operator.h"

namespace aotc::plugin {

const char* findOperator(void* context, const char* name, aotc_operator* found);
const char* describeOperator(const char* name);

}  // namespace aotc::plugin
