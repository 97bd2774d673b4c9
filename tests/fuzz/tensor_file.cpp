// An input is read as each kind of tensor file. A tensor that is accepted must be readable.
#include "cli/tensor_file.h"

#include "tests/fuzz/zip_mutator.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  for (const char* name : {"x.npy", "x.npz", "x.safetensors"}) {
    aotc::cli::TensorFile file;
    try {
      file = aotc::cli::parseTensors(name, {{data, size}});
    } catch (const aotc::UserError&) {
      continue;
    }
    for (const aotc::Argument& named : file.tensors) aotc::cli::rowMajorCopy(named.tensor);
  }
  return 0;
}
