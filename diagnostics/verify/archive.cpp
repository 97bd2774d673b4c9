#include "diagnostics/verify/archive.h"

#include <fmt/format.h>

#include <algorithm>

#include "exporter/pt2/reader.h"
#include "ir/complex.h"
#include "loader/format/digest.h"
#include "loader/runtime/signature.h"
#include "packager/provenance.h"
#include "packager/weights.h"

namespace aotc::diagnostics::verify {
namespace {

DType publicType(int number) {
  return detail::fromC(loader::dtypeOf(static_cast<loader::schema::DType>(number)));
}

Tensor denseCopy(exporter::StoredTensor stored) {
  if (ir::isComplex(stored.dtype)) {
    for (int64_t& stride : stored.strides) stride *= 2;
    stored.offset *= 2;
    stored.shape.push_back(2);
    stored.strides.push_back(1);
    stored.dtype = ir::partOf(stored.dtype);
  }
  const Tensor view =
      Tensor::view(stored.storage.data.data() + stored.offset * byteSize(stored.dtype),
                   publicType(static_cast<int>(stored.dtype)), stored.shape, stored.strides);
  return copyOf(view.raw());
}

/// Any size will do where either side leaves it open.
std::string differenceFrom(const format::Port& port, const ir::Tensor& traced) {
  const ir::Tensor tensor = asReal(traced);
  bool fits = static_cast<int>(tensor.dtype) == port.dtype() &&
              std::ssize(tensor.shape) == port.shape_size();
  std::vector<std::string> sizes;
  for (int d = 0; const ir::Sym& size : tensor.shape) {
    sizes.push_back(size.str());
    if (!fits) continue;
    const format::Dimension& range = port.shape(d++);
    fits = size.bounds().max >= range.min() && size.bounds().min <= range.max();
  }
  if (fits) return {};
  return fmt::format("the archive's input '{}' is {}[{}], which the artifact does not take",
                     port.name(), name(publicType(static_cast<int>(tensor.dtype))),
                     fmt::join(sizes, ", "));
}

}  // namespace

Archive::Archive(const std::filesystem::path& path)
    : path_(path),
      program_(exporter::readArchive(path)),
      provenance_(packager::describeNodes(program_.graph)),
      nodes_(packager::exportedNodes(program_.graph)) {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    for (const ir::Value result : nodes_[i]->results) makers_.emplace(result, i);
  }
}

std::optional<size_t> Archive::makerOf(ir::Value value) const {
  const auto found = makers_.find(value);
  return found != makers_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<size_t> Archive::makerOf(const std::string& key) const {
  for (const auto& [value, maker] : makers_) {
    if (keyFor(value) == key) return maker;
  }
  return {};
}

std::string Archive::keyFor(ir::Value value) const {
  const format::Node& node = provenance_.nodes(static_cast<int>(makers_.at(value)));
  return fmt::format("{}/{}", node.subgraph(), graph()[value].name);
}

bool Archive::isSourceOf(const format::Metadata& build) const {
  const loader::Digest digest =
      loader::digestOf({program_.archive}, *support::ThreadPool::shared());
  return build.source_hash() == loader::toHex(digest);
}

std::string Archive::signatureDifference(const format::Entry& entry) const {
  std::vector<ir::Value> inputs;
  for (size_t i = 0; i < graph().inputs.size(); ++i) {
    if (graph().inputs[i].role == ir::Role::Argument) inputs.push_back(graph().body.parameters[i]);
  }
  const auto outputs = std::ssize(graph().body.results);
  if (std::ssize(inputs) != entry.inputs_size() || outputs != entry.outputs_size()) {
    return fmt::format("the archive has {} inputs and {} outputs, and the artifact {} and {}",
                       inputs.size(), outputs, entry.inputs_size(), entry.outputs_size());
  }
  for (int i = 0; i < entry.inputs_size(); ++i) {
    std::string difference = differenceFrom(entry.inputs(i), graph()[inputs[i]]);
    if (!difference.empty()) return difference;
  }
  return {};
}

std::optional<Tensors> Archive::sample() const {
  Tensors tensors;
  for (const exporter::StoredTensor& stored : exporter::readSampleInputs(path_)) {
    tensors.emplace(keyOf(kInput, tensors.size()), denseCopy(stored));
  }
  const auto wanted = std::ranges::count(graph().inputs, ir::Role::Argument, &ir::Input::role);
  return std::ssize(tensors) == wanted ? std::optional(tensors) : std::nullopt;
}

Tensors Archive::parameters() const {
  Tensors tensors;
  for (const packager::ArchivedWeight& weight : packager::listWeights(program_).parameters) {
    const format::Parameter& about = weight.description;
    const Tensor view = Tensor::view(weight.bytes.data(), publicType(about.dtype()),
                                     {about.shape().begin(), about.shape().end()},
                                     {about.strides().begin(), about.strides().end()});
    for (const std::string& name : about.names()) tensors.emplace(name, view);
  }
  return tensors;
}

std::map<std::string, std::string> Archive::stateNames(const format::Metadata& build,
                                                       const format::Entry& entry) const {
  std::map<std::string, std::string> names;
  for (const format::State& state : build.state()) {
    const std::string own = ownName(state.name(), entry);
    // One that is this entry point's own hides one of that name which others share.
    const bool isHidden = std::ranges::count(build.state(), entry.name() + ":" + state.name(),
                                             &format::State::name) > 0;
    const auto isIt = [&](const ir::Input& x) {
      return x.role != ir::Role::Argument && x.name == own;
    };
    if (!isHidden && std::ranges::any_of(graph().inputs, isIt)) names[state.name()] = own;
  }
  return names;
}

std::string ownName(const std::string& name, const format::Entry& entry) {
  return name.starts_with(entry.name() + ":") ? name.substr(entry.name().size() + 1) : name;
}

}  // namespace aotc::diagnostics::verify
