// What the stand-ins for cuBLASLt, cuDNN and cuFFT share.
#pragma once

#include <functional>
#include <vector>

#include "tests/cuda/emulator/driver/context.h"

namespace emulator {

enum class Dtype { Float16, BFloat16, Float32, Float64, Float8E4M3, Int8, Int32 };

inline int64_t bytesOf(Dtype dtype) {
  if (dtype == Dtype::Float8E4M3 || dtype == Dtype::Int8) return 1;
  return dtype == Dtype::Float64 ? 8 : dtype == Dtype::Float32 || dtype == Dtype::Int32 ? 4 : 2;
}

/// A tensor on the device. No stride is negative, and no size is 0.
struct View {
  const void* address = nullptr;
  Dtype dtype = Dtype::Float32;
  std::vector<int64_t> sizes, strides;

  int64_t count() const;
  /// From the first element to the end of the last.
  int64_t bytes() const;
  bool overlaps(const View& other) const;
};

/// These check the access. The values are in row-major order. `T` is float or double.
template <class T>
std::vector<T> read(int device, const View& view, bool tf32 = false);
template <class T>
void write(int device, const View& view, const std::vector<T>& values);

/// result[columns] += lhs[depth] times rhs[depth, columns].
template <class T>
void addProduct(T* result, const T* lhs, const T* rhs, int64_t depth, int64_t columns);

/// The current context, to which a library's handle belongs. Whatever fails in these two fails with
/// the library's `status`.
Context& contextForHandle(int status);

/// Enqueues or captures `work`, which is given the device. The workspace's contents are lost.
void enqueueWork(const Context& ofHandle, CUstream stream, int status, void* workspace,
                 size_t workspaceBytes, std::function<void(int)> work);

/// The same work, which also takes the time of the algorithm at this position.
std::function<void(int)> byAlgorithm(int position, std::function<void(int)> work);

}  // namespace emulator
