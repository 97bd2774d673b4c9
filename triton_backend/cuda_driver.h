// The little that joining and splitting batches needs of a GPU. The driver is opened on first use.
#pragma once

#include <cstddef>
#include <memory>

namespace aotc::triton::cuda {

std::shared_ptr<std::byte> allocate(int gpu, size_t bytes);

/// Either side may be on the host or on any GPU. Returns when the copy is done.
void copy(int gpu, void* to, const void* from, size_t bytes);

}  // namespace aotc::triton::cuda
