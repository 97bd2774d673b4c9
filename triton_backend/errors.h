// Between exceptions and Triton's errors and log.
#pragma once

#include <exception>
#include <source_location>
#include <string>

#include "triton_backend/api.h"

namespace aotc::triton {

/// Throws and frees an error, if there is one.
void check(TritonStatus status);

/// Logs and frees an error that nobody can be told of, if there is one.
void logFailure(TritonStatus status, std::source_location where = std::source_location::current());

void log(TRITONSERVER_LogLevel level, const std::string& message,
         std::source_location where = std::source_location::current());

/// Null for no exception.
TritonStatus statusOf(const std::exception_ptr& exception);

}  // namespace aotc::triton
