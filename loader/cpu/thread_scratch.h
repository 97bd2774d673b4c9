#pragma once

#include <cstddef>

namespace aotc::loader {

/// As `aotc_abi_host::thread_scratch`. A thread keeps its largest block until it ends, so that the
/// memory is in its core's cache. Throws std::bad_alloc.
void* threadScratch(size_t bytes);

}  // namespace aotc::loader
