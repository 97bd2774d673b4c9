#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace aotc::diagnostics {

using Json = nlohmann::ordered_json;

/// Ends in a newline. What is not UTF-8, as a model's source need not be, is replaced.
inline std::string textOf(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace aotc::diagnostics
