// The functions by which Triton drives a backend. No exception leaves them.
#include <string>

#include "triton_backend/api.h"
#include "triton_backend/errors.h"
#include "triton_backend/instance.h"
#include "triton_backend/model.h"

namespace aotc::triton {
namespace {

template <typename Action>
TritonStatus guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return statusOf(std::current_exception());
  }
}

/// These two are null if the initialization failed.
Model* modelOf(TRITONBACKEND_Model* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(handle, &state));
  return static_cast<Model*>(state);
}

Instance* instanceOf(TRITONBACKEND_ModelInstance* handle) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(handle, &state));
  return static_cast<Instance*>(state);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

TritonStatus TRITONBACKEND_Initialize(TRITONBACKEND_Backend* /*backend*/) {
  return guarded([] {
    uint32_t major = 0;
    uint32_t minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major == TRITONBACKEND_API_VERSION_MAJOR && minor >= TRITONBACKEND_API_VERSION_MINOR)
      return;
    const auto text = [](int a, int b) { return std::to_string(a) + "." + std::to_string(b); };
    throw Error(AOTC_INCOMPATIBLE,
                "the server has backend API " + text(major, minor) + ", but aotc needs " +
                    text(TRITONBACKEND_API_VERSION_MAJOR, TRITONBACKEND_API_VERSION_MINOR) +
                    " or a later one that is compatible");
  });
}

TritonStatus TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* handle) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(handle, new Model(handle))); });
}

TritonStatus TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* handle) {
  return guarded([&] { delete modelOf(handle); });
}

TritonStatus TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* handle) {
  return guarded([&] {
    TRITONBACKEND_Model* model = nullptr;
    check(TRITONBACKEND_ModelInstanceModel(handle, &model));
    check(TRITONBACKEND_ModelInstanceSetState(handle, new Instance(handle, *modelOf(model))));
  });
}

TritonStatus TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* handle) {
  return guarded([&] { delete instanceOf(handle); });
}

TritonStatus TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* handle,
                                                TRITONBACKEND_Request** requests, uint32_t count) {
  return guarded([&] { instanceOf(handle)->execute({requests, count}); });
}
}
#pragma GCC visibility pop

}  // namespace aotc::triton
