// An input is read as a tensor file. A tensor that is accepted must be readable.
#include "cli/tensor_file.h"

#include "tests/fuzz/zip_mutator.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  aotc::cli::TensorFile file;
  try {
    file = aotc::cli::parseTensors("x", {{data, size}});
  } catch (const aotc::UserError&) {
    return 0;
  }
  for (const aotc::Argument& named : file.tensors) aotc::cli::rowMajorCopy(named.tensor);
  return 0;
}
