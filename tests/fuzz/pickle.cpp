// An input is a `torch.save` file. A tensor that is accepted must lie inside its storage.
#include "exporter/pt2/pickle.h"

#include "tests/fuzz/zip_mutator.h"

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  std::vector<aotc::exporter::SavedLeaf> leaves;
  try {
    leaves = aotc::exporter::readSaved({{data, size}});
  } catch (const aotc::UserError&) {
    return 0;
  }
  for (const aotc::exporter::SavedLeaf& leaf : leaves) {
    if (leaf.tensor) checkBounds(*leaf.tensor);
  }
  return 0;
}
