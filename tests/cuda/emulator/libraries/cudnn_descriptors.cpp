#include <algorithm>
#include <cstring>

#include "tests/cuda/emulator/libraries/cudnn.h"

namespace emulator::dnn {
namespace {

struct Handle {
  Context* context;
  CUstream stream = nullptr;
};

Handles<cudnnHandle_t, Handle> handles("cuDNN handle", counters.live_handles, kBadParameter);
Handles<void*, Descriptor> descriptors("descriptor", counters.live_descriptors, kBadParameter);

template <class Body>
cudnnStatus_t call(const Body& body, const char* name = __builtin_FUNCTION()) {
  return entry<cudnnStatus_t>(body, name);
}

size_t bytesOf(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;
  }
}

const Descriptor& finalized(void* descriptor) {
  require(descriptors[descriptor].isFinal, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
          "a descriptor has not been finalized");
  return descriptors[descriptor];
}

void checkTensor(const Descriptor& tensor) {
  const std::vector<int64_t>& sizes = tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const std::vector<int64_t>& strides = tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES);
  require(sizes.size() == strides.size() && std::ranges::min(sizes) > 0 &&
              std::ranges::min(strides) > 0 && tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) > 0,
          kBadParameter, "a size, a stride or the alignment is not positive");
}

}  // namespace

const Descriptor::Attribute& Descriptor::at(int name) const {
  if (!has(name)) violate(kBadParameter, "attribute %d has not been set", name);
  return attributes.at(name);
}

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION + settings.library_patch; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED: return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_INTERNAL_ERROR";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call([&] {
    if (settings.cudnn_declines == 2) fail(CUDNN_STATUS_NOT_INITIALIZED);
    Context& context = contextForHandle(CUDNN_STATUS_NOT_INITIALIZED);
    *handle = handles.add(std::make_shared<Handle>(Handle{&context}));
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call([&] {
    handles.remove(handle);
    ++counters.synchronizations;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call([&] { handles[handle].stream = stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, void** descriptor) {
  return call(
      [&] { *descriptor = descriptors.add(std::make_shared<Descriptor>(Descriptor{kind})); });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) {
  return call([&] { descriptors.remove(descriptor); });
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* items) {
  return call([&] {
    require(!descriptors[descriptor].isFinal && count > 0 && items, kBadParameter,
            "the descriptor is final, or there are no items");
    Descriptor::Attribute& to = descriptors[descriptor].attributes[name] = {type};
    for (int64_t i = 0; i < count; ++i) {
      if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        to.children.push_back(
            std::make_shared<Descriptor>(finalized(static_cast<void* const*>(items)[i])));
      } else if (type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DOUBLE) {
        const double factor = type == CUDNN_TYPE_FLOAT ? static_cast<const float*>(items)[i]
                                                       : static_cast<const double*>(items)[i];
        require(factor == 0 || factor == 1, kUnsupported, "only factors of 0 and 1 are emulated");
        to.numbers.push_back(static_cast<int64_t>(factor));
      } else {
        std::memcpy(&to.numbers.emplace_back(), static_cast<const char*>(items) + i * bytesOf(type),
                    bytesOf(type));
      }
    }
    if (type == CUDNN_TYPE_HANDLE) handles[*static_cast<const cudnnHandle_t*>(items)];
  });
}

cudnnStatus_t cudnnBackendGetAttribute(void* const descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* items) {
  return call([&] {
    const Descriptor::Attribute& from = finalized(descriptor).at(name);
    require(from.type == type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "the type is another");
    *count = std::ssize(from.numbers) + std::ssize(from.children);
    for (int64_t i = 0; i < std::min(*count, room); ++i) {
      if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        std::memcpy(static_cast<char*>(items) + i * bytesOf(type), &from.numbers[i], bytesOf(type));
        continue;
      }
      Descriptor& to = descriptors[static_cast<void**>(items)[i]];
      require(to.kind == from.children[i]->kind, kBadParameter, "a descriptor is of another kind");
      to = *from.children[i];
    }
  });
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  return call([&] {
    Descriptor& found = descriptors[descriptor];
    switch (found.kind) {
      case CUDNN_BACKEND_TENSOR_DESCRIPTOR: checkTensor(found); break;
      case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR: finalizeHeuristic(found); break;
      case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: finalizePlan(found); break;
      default: checkNode(found);
    }
    found.isFinal = true;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* pack) {
  return call([&] {
    const int64_t workspace = finalized(pack).number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    const int64_t bytes = finalized(plan).number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
    require(workspace != 0 || bytes == 0, kBadParameter, "there is no workspace");
    enqueueWork(*handles[handle].context, handles[handle].stream, CUDNN_STATUS_EXECUTION_FAILED,
                reinterpret_cast<void*>(workspace), bytes,
                prepare(descriptors[plan], descriptors[pack]));
  });
}

}  // extern "C"
}  // namespace emulator::dnn
