#pragma once

#include <string_view>

namespace aotc::loader {

/// Whether two schemas in torch's notation declare one operator. They may differ in spaces, quotes,
/// how numbers are written, the names of alias sets and of results, `SymInt` for `int`, parentheses
/// around one result, and `.default`.
bool isSameSchema(std::string_view a, std::string_view b);

}  // namespace aotc::loader
