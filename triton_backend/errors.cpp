#include "triton_backend/errors.h"

#include <aotc/tensor.h>

#include <memory>

namespace aotc::triton {
namespace {

using OwnedStatus = std::unique_ptr<TRITONSERVER_Error, decltype(&TRITONSERVER_ErrorDelete)>;

struct ServerError : std::runtime_error {
  explicit ServerError(TritonStatus status)
      : std::runtime_error(TRITONSERVER_ErrorMessage(status)),
        code(TRITONSERVER_ErrorCode(status)) {}

  TRITONSERVER_Error_Code code;
};

TRITONSERVER_Error_Code codeOf(const Error& error) {
  switch (error.code()) {
    case AOTC_BAD_INPUT: return TRITONSERVER_ERROR_INVALID_ARG;
    case AOTC_INCOMPATIBLE: return TRITONSERVER_ERROR_UNSUPPORTED;
    case AOTC_OUT_OF_MEMORY: return TRITONSERVER_ERROR_UNAVAILABLE;
    case AOTC_CANCELLED: return TRITONSERVER_ERROR_CANCELLED;
    default: return TRITONSERVER_ERROR_INTERNAL;
  }
}

}  // namespace

void check(TritonStatus status) {
  if (const OwnedStatus owned{status, TRITONSERVER_ErrorDelete}) throw ServerError(status);
}

void logFailure(TritonStatus status, std::source_location where) {
  if (const OwnedStatus owned{status, TRITONSERVER_ErrorDelete}) {
    log(TRITONSERVER_LOG_ERROR, TRITONSERVER_ErrorMessage(status), where);
  }
}

void log(TRITONSERVER_LogLevel level, const std::string& message, std::source_location where) {
  const OwnedStatus ignored{
      TRITONSERVER_LogMessage(level, where.file_name(), static_cast<int>(where.line()),
                              message.c_str()),
      TRITONSERVER_ErrorDelete};
}

TritonStatus statusOf(const std::exception_ptr& exception) {
  if (!exception) return nullptr;
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return TRITONSERVER_ErrorNew(codeOf(error), error.what());
  } catch (const ServerError& error) {
    return TRITONSERVER_ErrorNew(error.code, error.what());
  } catch (const std::bad_alloc&) {
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, "out of memory");
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, error.what());
  }
}

}  // namespace aotc::triton
