// An input is read as a tensor file. A tensor that is accepted must be readable.
#include "diagnostics/tensor_files/tensor_file.h"

#include "tests/fuzz/zip_mutator.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  aotc::diagnostics::TensorFile file;
  try {
    file = aotc::diagnostics::parseTensors("x", {{data, size}});
  } catch (const aotc::UserError&) {
    return 0;
  }
  for (const aotc::Argument& named : file.tensors) aotc::diagnostics::rowMajorCopy(named.tensor);
  return 0;
}
