#pragma once

#include <string_view>

#include "ir/error.h"

namespace aotc::lowering {

/// Runs `body`, and starts the message of any UserError with `origin`, unless that is empty.
template <typename Body>
decltype(auto) blame(std::string_view origin, const Body& body) {
  try {
    return body();
  } catch (const UserError& error) {
    if (origin.empty()) throw;
    throw UserError("{}: {}", origin, error.what());
  }
}

}  // namespace aotc::lowering
