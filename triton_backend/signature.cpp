#include "triton_backend/signature.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

namespace aotc::triton {
namespace {

using Json = nlohmann::json;

std::vector<std::vector<std::string>> sizesOf(const Json& ports) {
  std::vector<std::vector<std::string>> all;
  for (const Json& port : ports) {
    auto& sizes = all.emplace_back();
    for (const Json& dimension : port.at("shape")) sizes.push_back(dimension.at("expression"));
  }
  return all;
}

bool isOfSymbol(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

bool mentions(const std::string& expression, const std::string& symbol) {
  for (auto next = expression.begin(); next != expression.end();) {
    const auto start = std::find_if(next, expression.end(), isOfSymbol);
    next = std::find_if_not(start, expression.end(), isOfSymbol);
    if (std::string_view(start, next) == symbol) return true;
  }
  return false;
}

bool allows(const Port& port, const Shape& shape) {
  return std::ranges::equal(port.minShape, shape, std::less_equal()) &&
         std::ranges::equal(shape, port.maxShape, std::less_equal());
}

}  // namespace

Signature::Signature(const CompiledArtifact& artifact, const std::string& entry)
    : Entry(artifact.entry(entry)), hasState_(!artifact.state().empty()) {
  const Json metadata = Json::parse(artifact.metadata());
  const Json& described = metadata.at("entries").at(&artifact.entry(entry) - &artifact.entry());
  inputSizes_ = sizesOf(described.at("inputs"));
  outputSizes_ = sizesOf(described.at("outputs"));
  hasExternalWeights_ = metadata.at("weights").at("external");
  readsData_ = described.at("reads_data");
}

std::string Signature::whyNoBatchDimension() const {
  if (inputs.empty()) return "it has no inputs";
  const std::string first = "input '" + inputs[0].name + "'";
  const std::string batch = inputSizes_[0].empty() ? "" : inputSizes_[0][0];
  if (batch.empty()) return first + " has no dynamic first dimension";
  if (!std::ranges::all_of(batch, isOfSymbol)) {
    return "the first dimension of " + first + " must be " + batch;
  }
  const auto faultIn = [&](const std::string& role, const std::vector<Port>& ports,
                           const std::vector<Sizes>& sizes) -> std::string {
    for (size_t i = 0; i < ports.size(); ++i) {
      const std::string port = role + " '" + ports[i].name + "'";
      if (sizes[i].empty() || sizes[i][0] != batch) {
        return port + " does not share the first dimension of " + first;
      }
      const auto varies = [&](const std::string& size) { return mentions(size, batch); };
      if (std::any_of(sizes[i].begin() + 1, sizes[i].end(), varies)) {
        return "the rows of " + port + " have a size that depends on their number";
      }
    }
    return {};
  };
  const std::string fault = faultIn("input", inputs, inputSizes_);
  return fault.empty() ? faultIn("output", outputs, outputSizes_) : fault;
}

std::optional<Shape> Signature::outputShape(size_t output, std::span<const Tensor> given) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!allows(inputs[i], given[i].shape()) || given[i].numel() == 0) return std::nullopt;
  }
  const auto valueOf = [&](const std::string& size) -> std::optional<int64_t> {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto found = std::ranges::find(inputSizes_[i], size);
      if (found != inputSizes_[i].end()) return given[i].shape()[found - inputSizes_[i].begin()];
    }
    return std::nullopt;
  };
  Shape shape = outputs[output].minShape;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == outputs[output].maxShape[d]) continue;
    const std::string& size = outputSizes_[output][d];
    const std::optional<int64_t> value = size.empty() ? std::nullopt : valueOf(size);
    if (!value) return std::nullopt;
    shape[d] = *value;
  }
  return shape;
}

}  // namespace aotc::triton
