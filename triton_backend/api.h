// What this backend uses of Triton's C API, which the server's process defines. The numbers and
// types are those of tritonbackend.h and tritonserver.h in triton-inference-server/core.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

struct TRITONSERVER_Error;
struct TRITONSERVER_Message;
struct TRITONBACKEND_Backend;
struct TRITONBACKEND_Input;
struct TRITONBACKEND_Model;
struct TRITONBACKEND_ModelInstance;
struct TRITONBACKEND_Output;
struct TRITONBACKEND_Request;
struct TRITONBACKEND_Response;

enum { TRITONBACKEND_API_VERSION_MAJOR = 1, TRITONBACKEND_API_VERSION_MINOR = 19 };
enum { TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1, TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2 };
enum { TRITONSERVER_REQUEST_RELEASE_ALL = 1, TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1 };

enum TRITONSERVER_DataType : uint32_t {};
enum TRITONBACKEND_ArtifactType : uint32_t {};
enum TRITONSERVER_MemoryType : uint32_t {
  TRITONSERVER_MEMORY_CPU = 0,
  TRITONSERVER_MEMORY_GPU = 2
};
enum TRITONSERVER_InstanceGroupKind : uint32_t {
  TRITONSERVER_INSTANCEGROUPKIND_CPU = 1,
  TRITONSERVER_INSTANCEGROUPKIND_GPU = 2
};
enum TRITONSERVER_LogLevel : uint32_t {
  TRITONSERVER_LOG_INFO = 0,
  TRITONSERVER_LOG_WARN = 1,
  TRITONSERVER_LOG_ERROR = 2
};
enum TRITONSERVER_Error_Code : uint32_t {
  TRITONSERVER_ERROR_INTERNAL = 1,
  TRITONSERVER_ERROR_INVALID_ARG = 3,
  TRITONSERVER_ERROR_UNAVAILABLE = 4,
  TRITONSERVER_ERROR_UNSUPPORTED = 5,
  TRITONSERVER_ERROR_CANCELLED = 7
};

/// Null for success. The caller owns any other.
using TritonStatus = TRITONSERVER_Error*;

TritonStatus TRITONSERVER_ErrorNew(TRITONSERVER_Error_Code, const char* message);
void TRITONSERVER_ErrorDelete(TRITONSERVER_Error*);
TRITONSERVER_Error_Code TRITONSERVER_ErrorCode(TRITONSERVER_Error*);
const char* TRITONSERVER_ErrorMessage(TRITONSERVER_Error*);
TritonStatus TRITONSERVER_LogMessage(TRITONSERVER_LogLevel, const char* file, int line,
                                     const char* message);
TRITONSERVER_DataType TRITONSERVER_StringToDataType(const char* name);
TritonStatus TRITONSERVER_MessageNewFromSerializedJson(TRITONSERVER_Message**, const char* text,
                                                       size_t bytes);
TritonStatus TRITONSERVER_MessageSerializeToJson(TRITONSERVER_Message*, const char** text,
                                                 size_t* bytes);
TritonStatus TRITONSERVER_MessageDelete(TRITONSERVER_Message*);

TritonStatus TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
TritonStatus TRITONBACKEND_BackendConfig(TRITONBACKEND_Backend*, TRITONSERVER_Message** lent);

TritonStatus TRITONBACKEND_ModelName(TRITONBACKEND_Model*, const char**);
TritonStatus TRITONBACKEND_ModelVersion(TRITONBACKEND_Model*, uint64_t*);
TritonStatus TRITONBACKEND_ModelRepository(TRITONBACKEND_Model*, TRITONBACKEND_ArtifactType*,
                                           const char** folder);
TritonStatus TRITONBACKEND_ModelBackend(TRITONBACKEND_Model*, TRITONBACKEND_Backend**);
TritonStatus TRITONBACKEND_ModelConfig(TRITONBACKEND_Model*, uint32_t version,
                                       TRITONSERVER_Message** owned);
TritonStatus TRITONBACKEND_ModelAutoCompleteConfig(TRITONBACKEND_Model*, bool*);
TritonStatus TRITONBACKEND_ModelSetConfig(TRITONBACKEND_Model*, uint32_t version,
                                          TRITONSERVER_Message* lent);
TritonStatus TRITONBACKEND_ModelState(TRITONBACKEND_Model*, void**);
TritonStatus TRITONBACKEND_ModelSetState(TRITONBACKEND_Model*, void*);

TritonStatus TRITONBACKEND_ModelInstanceModel(TRITONBACKEND_ModelInstance*, TRITONBACKEND_Model**);
TritonStatus TRITONBACKEND_ModelInstanceKind(TRITONBACKEND_ModelInstance*,
                                             TRITONSERVER_InstanceGroupKind*);
TritonStatus TRITONBACKEND_ModelInstanceDeviceId(TRITONBACKEND_ModelInstance*, int32_t*);
TritonStatus TRITONBACKEND_ModelInstanceState(TRITONBACKEND_ModelInstance*, void**);
TritonStatus TRITONBACKEND_ModelInstanceSetState(TRITONBACKEND_ModelInstance*, void*);
TritonStatus TRITONBACKEND_ModelInstanceReportStatistics(TRITONBACKEND_ModelInstance*,
                                                         TRITONBACKEND_Request*, bool succeeded,
                                                         uint64_t start, uint64_t computeStart,
                                                         uint64_t computeEnd, uint64_t end);
TritonStatus TRITONBACKEND_ModelInstanceReportBatchStatistics(TRITONBACKEND_ModelInstance*,
                                                              uint64_t rows, uint64_t start,
                                                              uint64_t computeStart,
                                                              uint64_t computeEnd, uint64_t end);

TritonStatus TRITONBACKEND_RequestIsCancelled(TRITONBACKEND_Request*, bool*);
TritonStatus TRITONBACKEND_RequestCorrelationId(TRITONBACKEND_Request*, uint64_t*);
TritonStatus TRITONBACKEND_RequestCorrelationIdString(TRITONBACKEND_Request*, const char**);
TritonStatus TRITONBACKEND_RequestFlags(TRITONBACKEND_Request*, uint32_t*);
TritonStatus TRITONBACKEND_RequestInput(TRITONBACKEND_Request*, const char* name,
                                        TRITONBACKEND_Input**);
TritonStatus TRITONBACKEND_RequestOutputCount(TRITONBACKEND_Request*, uint32_t*);
TritonStatus TRITONBACKEND_RequestOutputName(TRITONBACKEND_Request*, uint32_t index, const char**);
TritonStatus TRITONBACKEND_RequestRelease(TRITONBACKEND_Request*, uint32_t flags);

TritonStatus TRITONBACKEND_InputProperties(TRITONBACKEND_Input*, const char** name,
                                           TRITONSERVER_DataType*, const int64_t** shape,
                                           uint32_t* rank, uint64_t* bytes, uint32_t* buffers);
TritonStatus TRITONBACKEND_InputBuffer(TRITONBACKEND_Input*, uint32_t index, const void** data,
                                       uint64_t* bytes, TRITONSERVER_MemoryType*, int64_t* device);

TritonStatus TRITONBACKEND_ResponseNew(TRITONBACKEND_Response**, TRITONBACKEND_Request*);
TritonStatus TRITONBACKEND_ResponseOutput(TRITONBACKEND_Response*, TRITONBACKEND_Output**,
                                          const char* name, TRITONSERVER_DataType,
                                          const int64_t* shape, uint32_t rank);
TritonStatus TRITONBACKEND_ResponseSend(TRITONBACKEND_Response*, uint32_t flags,
                                        TRITONSERVER_Error* lent);
/// The last two go in as a preference, and come out as where the memory is.
TritonStatus TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output*, void** data, uint64_t bytes,
                                        TRITONSERVER_MemoryType*, int64_t* device);
}
