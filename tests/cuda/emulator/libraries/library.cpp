#include "tests/cuda/emulator/libraries/library.h"

#include <algorithm>

#include "tests/cuda/emulator/driver/stream.h"
#include "tests/cuda/emulator/floats.h"
#include "tests/cuda/emulator/memory.h"

namespace emulator {
namespace {

float widenE4M3(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  const float magnitude =
      exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return bits & 0x80 ? -magnitude : magnitude;
}

/// Calls `visit` with each element as it is stored, in row-major order.
template <class Stored, class Visit>
void walk(Stored* data, const View& view, size_t axis, const Visit& visit) {
  const int64_t size = view.sizes[axis], stride = view.strides[axis];
  if (axis + 1 == view.sizes.size()) {
    for (int64_t index = 0; index < size; ++index) visit(data[index * stride]);
  } else {
    for (int64_t index = 0; index < size; ++index)
      walk(data + index * stride, view, axis + 1, visit);
  }
}

template <class Stored, class Visit>
void forEachElement(int device, const View& view, const Visit& visit) {
  const auto address = reinterpret_cast<uint64_t>(view.address);
  require(address % sizeof(Stored) == 0, CUDA_ERROR_MISALIGNED_ADDRESS,
          "a library was given a misaligned tensor");
  walk(reinterpret_cast<Stored*>(access(device, address, view.bytes())), view, 0, visit);
}

}  // namespace

int64_t View::count() const {
  int64_t product = 1;
  for (const int64_t size : sizes) product *= size;
  return product;
}

int64_t View::bytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * bytesOf(dtype);
}

bool View::overlaps(const View& other) const {
  const auto distance =
      reinterpret_cast<int64_t>(other.address) - reinterpret_cast<int64_t>(address);
  return distance < bytes() && -distance < other.bytes();
}

template <class T>
std::vector<T> read(int device, const View& view, bool tf32) {
  std::vector<T> values(view.count());
  T* next = values.data();
  switch (view.dtype) {
    case Dtype::Float16:
      forEachElement<uint16_t>(device, view, [&](uint16_t x) { *next++ = Half::widen(x); });
      break;
    case Dtype::BFloat16:
      forEachElement<uint16_t>(device, view, [&](uint16_t x) { *next++ = BFloat::widen(x); });
      break;
    case Dtype::Float32:
      forEachElement<float>(device, view, [&](float x) { *next++ = tf32 ? roundToTf32(x) : x; });
      break;
    case Dtype::Float8E4M3:
      forEachElement<uint8_t>(device, view, [&](uint8_t x) { *next++ = widenE4M3(x); });
      break;
    case Dtype::Int8: forEachElement<int8_t>(device, view, [&](int8_t x) { *next++ = x; }); break;
    case Dtype::Int32:
      forEachElement<int32_t>(device, view, [&](int32_t x) { *next++ = x; });
      break;
    case Dtype::Float64: forEachElement<double>(device, view, [&](double x) { *next++ = x; });
  }
  return values;
}

template <class T>
void write(int device, const View& view, const std::vector<T>& values) {
  const T* next = values.data();
  switch (view.dtype) {
    case Dtype::Float16:
      return forEachElement<uint16_t>(device, view, [&](auto& x) { x = Half::narrow(*next++); });
    case Dtype::BFloat16:
      return forEachElement<uint16_t>(device, view, [&](auto& x) { x = BFloat::narrow(*next++); });
    case Dtype::Float32: return forEachElement<float>(device, view, [&](auto& x) { x = *next++; });
    case Dtype::Int32:
      return forEachElement<int32_t>(
          device, view, [&](auto& x) { x = static_cast<int32_t>(static_cast<int64_t>(*next++)); });
    case Dtype::Float8E4M3:
    case Dtype::Int8: violate(CUDA_ERROR_NOT_SUPPORTED, "results of 8 bits are not emulated");
    case Dtype::Float64: return forEachElement<double>(device, view, [&](auto& x) { x = *next++; });
  }
}

template <class T>
void addProduct(T* result, const T* lhs, const T* rhs, int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; ++k, rhs += columns) {
    const T factor = lhs[k];
    for (int64_t column = 0; column < columns; ++column) result[column] += factor * rhs[column];
  }
}

template std::vector<float> read(int, const View&, bool);
template std::vector<double> read(int, const View&, bool);
template void write(int, const View&, const std::vector<float>&);
template void write(int, const View&, const std::vector<double>&);
template void addProduct(float*, const float*, const float*, int64_t, int64_t);
template void addProduct(double*, const double*, const double*, int64_t, int64_t);

std::function<void(int)> byAlgorithm(int position, std::function<void(int)> work) {
  return [position, work = std::move(work)](int device) {
    counters.last_algorithm = position;
    counters.library_nanoseconds +=
        settings.library_microseconds * (position == settings.fastest_algorithm ? 1000 : 2000);
    if (position != settings.faulty_algorithm) work(device);
  };
}

Context& contextForHandle(int status) {
  try {
    // Handles own memory on the device.
    forbidUnsafeCall();
    return currentContext();
  } catch (const Failure& failure) {
    throw Failure{status, failure.violation};
  }
}

void enqueueWork(const Context& ofHandle, CUstream stream, int status, void* workspace,
                 size_t workspaceBytes, std::function<void(int)> work) {
  try {
    Stream& found = currentStream(stream);
    require(found.context == &ofHandle, status, "the handle was made in another context");
    submit(found, {CU_GRAPH_NODE_TYPE_KERNEL, [=, work = std::move(work), on = ofHandle.device()] {
                     const auto address = reinterpret_cast<uint64_t>(workspace);
                     if (workspaceBytes) checkAccess(on, address, workspaceBytes);
                     if (settings.metering) recordLaunch(R"({"name": "library"})");
                     if (settings.sampled_blocks) return;
                     spoil(on, address, std::min<size_t>(workspaceBytes, 1 << 16));
                     work(on);
                   }});
  } catch (const Failure& failure) {
    throw Failure{status, failure.violation};
  }
}

}  // namespace emulator
