#include "lowering/ops/subclasses.h"

namespace aotc::lowering {
namespace {

template <typename T>
const T& argumentOf(const ir::AtenCall& call, std::string_view name) {
  const Arg* arg = call.find(name);
  const T* content = arg != nullptr ? arg->getIf<T>() : nullptr;
  if (content == nullptr) throw Unsupported("its argument '{}' is malformed", name);
  return *content;
}

}  // namespace

void Subclasses::add(const Node& node) { places_[node.results.at(0)] = {&node.aten(), ""}; }

std::optional<Value> Subclasses::access(const Node& node, Value outer) {
  const auto found = places_.find(outer);
  if (found == places_.end()) throw Unsupported("only a weight may be a tensor subclass");
  const auto [maker, prefix] = found->second;
  const std::string wanted = prefix + argumentOf<std::string>(node.aten(), "attr");
  const auto& paths = argumentOf<Arg::List>(*maker, "paths");
  for (size_t i = 0; i < paths.size(); ++i) {
    const auto& path = paths[i].get<std::string>();
    if (path == wanted) return argumentOf<Arg::List>(*maker, "tensors").at(i).get<Value>();
    if (path.starts_with(wanted + ".")) {
      places_[node.results.at(0)] = {maker, wanted + "."};
      return std::nullopt;
    }
  }
  throw Unsupported("the archive's {} holds no plain tensor '{}'",
                    argumentOf<std::string>(*maker, "type"), wanted);
}

void Subclasses::requirePlain(Value value) const {
  const auto found = places_.find(value);
  if (found == places_.end()) return;
  throw Unsupported("it takes the tensor subclass {} whole; call run_decompositions({{}}) first",
                    argumentOf<std::string>(*found->second.maker, "type"));
}

}  // namespace aotc::lowering
