#include "diagnostics/verify/check.h"

namespace aotc::diagnostics::verify {

Suspect::Suspect(const format::Provenance& provenance, size_t position) {
  const format::Node& node = provenance.nodes(static_cast<int>(position));
  const auto text = [&](uint32_t at) { return provenance.texts(static_cast<int>(at)); };
  name = node.name();
  op = text(node.op());
  module = text(node.module());
  source = text(node.source());
}

}  // namespace aotc::diagnostics::verify
