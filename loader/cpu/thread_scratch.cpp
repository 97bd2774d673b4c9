#include "loader/cpu/thread_scratch.h"

#include <pthread.h>

#include <cstdlib>
#include <new>

#include "loader/format/abi.h"

namespace aotc::loader {
namespace {

/// The scratch memory follows it.
struct alignas(AOTC_ABI_ALIGNMENT) Header {
  size_t bytes;
};

/// Unlike the destructor of a `thread_local`, that of a key does not keep the library loaded.
pthread_key_t blockKey;
bool hasKey = false;

[[gnu::constructor]] void makeBlockKey() { hasKey = pthread_key_create(&blockKey, std::free) == 0; }

[[gnu::destructor]] void dropBlockKey() {
  if (hasKey) pthread_key_delete(blockKey);
}

}  // namespace

void* threadScratch(size_t bytes) {
  if (!hasKey) throw std::bad_alloc();
  auto* old = static_cast<Header*>(pthread_getspecific(blockKey));
  if (old != nullptr && old->bytes >= bytes) return old + 1;
  void* block = nullptr;
  if (posix_memalign(&block, alignof(Header), sizeof(Header) + bytes) != 0 ||
      pthread_setspecific(blockKey, block) != 0) {
    std::free(block);
    throw std::bad_alloc();
  }
  std::free(old);
  return new (block) Header{bytes} + 1;
}

}  // namespace aotc::loader
