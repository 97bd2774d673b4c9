#include "loader/runtime/signature.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "loader/format/dtypes.h"
#include "loader/names.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {
namespace {

/// A file can hold any number in an enum's field, and reading one that is out of range as the enum
/// would be undefined.
template <typename Enum>
int32_t numberOf(const Enum& field) {
  return std::bit_cast<int32_t>(field);
}

std::string describeRange(int64_t min, int64_t max) {
  if (min == max) return concat(min);
  return max == INT64_MAX ? concat("at least ", min) : concat("between ", min, " and ", max);
}

size_t positionOf(std::span<const Port> ports, std::string_view name) {
  return std::ranges::find(ports, name, &Port::name) - ports.begin();
}

void assign(Binding& bound, size_t position, const aotc_argument& argument, const Port& port,
            std::string_view role) {
  if (bound[position] != nullptr) {
    throw Error(Code::BadInput, role, " '", port.name, "' is given twice");
  }
  if ((argument.flags & ~uint64_t{AOTC_WRITABLE}) != 0) {
    throw Error(Code::BadInput, role, " '", port.name, "' has unknown flags ", argument.flags);
  }
  bound[position] = &argument;
}

void replaceAll(std::string& text, std::string_view mark, const std::string& replacement) {
  for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) {
    text.replace(at, mark.size(), replacement);
  }
}

}  // namespace

aotc_dtype dtypeOf(const schema::DType& type) {
  const int32_t number = numberOf(type);
  const DTypeInfo* known = findDType(&DTypeInfo::number, number);
  if (known != nullptr && known->isNative()) return known->as<aotc_dtype>();
  throw Error(Code::Incompatible, "the artifact uses dtype number ", number,
              ", which this loader does not know; upgrade aotc");
}

const schema::Site& siteOf(const Failure& failure, std::span<schema::Site* const> sites) {
  if (static_cast<uint64_t>(failure.site) >= sites.size()) {
    throw Error(Code::Internal, "the model's code reported an unknown check ", failure.site);
  }
  return *sites[failure.site];
}

std::string explain(const Failure& failure, const schema::Site& site) {
  std::string text = site.message;
  replaceAll(text, "{0}", concat(failure.first));
  replaceAll(text, "{1}", concat(failure.second));
  return *site.source != '\0' ? concat(text, "\n  at ", site.source) : text;
}

Port::Port(const schema::Port& port, bool onGpu)
    : aotc_port{}, order_(port.order, port.order + port.n_order) {
  for (const auto* dimension : std::span(port.shape, port.n_shape)) {
    min_.push_back(dimension->min);
    max_.push_back(dimension->max);
    example_.push_back(dimension->example);
    expressions_.emplace_back(dimension->expression);
  }
  scalar = numberOf(port.kind) == AOTC__FORMAT__PORT__KIND__SCALAR ? 1 : 0;
  written = port.written;
  mayBeOnGpu_ = onGpu && scalar == 0;
  publish(port.name, port.dtype);
}

Port::Port(const schema::State& state, bool onGpu, int64_t blocks)
    : aotc_port{},
      min_(state.shape, state.shape + state.n_shape),
      expressions_(min_.size()),
      mayBeOnGpu_(onGpu) {
  if (state.rows_per_block != 0) min_.at(0) = state.rows_per_block * blocks;
  max_ = example_ = min_;
  publish(state.name, state.dtype);
}

void Port::publish(const char* portName, const schema::DType& type) {
  std::vector<int32_t> rowMajor(min_.size());
  std::iota(rowMajor.begin(), rowMajor.end(), 0);
  if (order_.empty()) order_ = rowMajor;
  if (min_.size() > kMaxRank || !std::ranges::is_permutation(order_, rowMajor)) {
    throw Error(Code::Corrupt, "the artifact's metadata gives '", portName, "' a malformed layout");
  }
  name = portName;
  dtype = dtypeOf(type);
  ndim = static_cast<int32_t>(min_.size());
  min_shape = min_.data();
  max_shape = max_.data();
  example_shape = example_.data();
  order = order_.data();
}

std::string Port::describe() const {
  std::string text = concat(nameOf(dtype), "[");
  for (int d = 0; d < ndim; ++d) {
    if (d != 0) text += ", ";
    text += min_[d] == max_[d] ? concat(min_[d]) : concat(expressions_[d]);
  }
  return text + ']';
}

void Port::checkType(const aotc_tensor& tensor, std::string_view role) const {
  if (const char* fault = faultOf(tensor, mayBeOnGpu_)) {
    throw Error(Code::BadInput, role, " '", name, "': expected ", describe(), ", but ", fault);
  }
  if (!sameDType(tensor.dtype, dtype) || tensor.ndim != ndim) reject(tensor, role);
}

void Port::check(const aotc_tensor& tensor, std::string_view role) const {
  checkType(tensor, role);
  for (int d = 0; d < ndim; ++d) {
    if (tensor.shape[d] < min_[d] || tensor.shape[d] > max_[d]) {
      reject(tensor, role, concat("dimension ", d, " must be ", describeRange(min_[d], max_[d])));
    }
  }
}

void Port::reject(const aotc_tensor& tensor, std::string_view role, std::string_view why) const {
  throw Error(Code::BadInput, role, " '", name, "': expected ", describe(), ", got ",
              loader::describe(tensor), why.empty() ? "" : "; ", why);
}

Signature::Signature(const schema::Entry& entry, bool onGpu) : aotc_entry{}, entry_(&entry) {
  for (const auto* port : std::span(entry.inputs, entry.n_inputs)) {
    inputs_.emplace_back(*port, onGpu);
  }
  for (const auto* port : std::span(entry.outputs, entry.n_outputs)) {
    outputs_.emplace_back(*port, onGpu);
  }
  for (const Port& port : inputs_) inputPointers_.push_back(&port);
  for (const Port& port : outputs_) outputPointers_.push_back(&port);
  static_cast<aotc_entry&>(*this) = {entry.name, inputs_.size(), inputPointers_.data(),
                                     outputs_.size(), outputPointers_.data()};

  std::map<std::string_view, Dimension> firstUses;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    for (int d = 0; d < inputs_[i].ndim; ++d) {
      if (inputs_[i].expression(d).empty()) continue;
      const auto [first, isNew] = firstUses.emplace(inputs_[i].expression(d), Dimension{i, d});
      if (!isNew) equalities_.push_back({first->second, {i, d}});
    }
  }
}

bool Signature::allowsSizes(std::span<const aotc_argument> given) const {
  if (given.size() != inputs_.size()) return false;
  for (size_t i = 0; i < given.size(); ++i) {
    const size_t position = given[i].name != nullptr ? positionOf(inputs_, given[i].name) : i;
    if (position == inputs_.size()) return false;
    const Port& port = inputs_[position];
    const aotc_tensor& tensor = given[i].tensor;
    if (tensor.ndim != port.ndim || (port.ndim != 0 && tensor.shape == nullptr)) return false;
    for (int d = 0; d < port.ndim; ++d) {
      if (tensor.shape[d] < port.min_shape[d] || tensor.shape[d] > port.max_shape[d]) return false;
    }
  }
  return true;
}

void Signature::bind(std::span<const aotc_argument> givenInputs,
                     std::span<const aotc_argument> givenOutputs, Binding& boundInputs,
                     Binding& boundOutputs) const {
  bindInputs(givenInputs, boundInputs);
  bindOutputs(givenOutputs, boundOutputs);
  checkWrites(boundInputs, boundOutputs);
}

size_t Signature::findInput(std::string_view wanted) const {
  if (const size_t position = positionOf(inputs_, wanted); position < inputs_.size()) {
    return position;
  }
  for (const auto* leaf : std::span(entry_->input_leaves, entry_->n_input_leaves)) {
    if (leaf->name == wanted && leaf->content_case == AOTC__FORMAT__LEAF__CONTENT_CONSTANT) {
      throw Error(Code::BadInput, "input '", wanted, "' was fixed at ", leaf->constant,
                  " by the export; leave it out, or export again with another value");
    }
  }
  throw Error(Code::BadInput, "there is no input '", wanted, "'; the inputs are ",
              listNames(inputs_));
}

size_t Signature::findOutput(std::string_view wanted) const {
  if (const size_t position = positionOf(outputs_, wanted); position < outputs_.size()) {
    return position;
  }
  for (size_t position = 0; position < outputs_.size(); ++position) {
    if (wanted == concat("output_", position)) return position;
  }
  throw Error(Code::BadInput, "there is no output '", wanted, "'; the outputs are ",
              listNames(outputs_));
}

void Signature::bindInputs(std::span<const aotc_argument> given, Binding& bound) const {
  bound.assign(inputs_.size(), nullptr);
  for (size_t i = 0; i < given.size(); ++i) {
    const size_t position = given[i].name != nullptr ? findInput(given[i].name) : i;
    if (position >= inputs_.size()) {
      throw Error(Code::BadInput, "expected ", inputs_.size(),
                  inputs_.size() == 1 ? " input (" : " inputs (", listNames(inputs_), "), got ",
                  given.size());
    }
    assign(bound, position, given[i], inputs_[position], "input");
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (bound[i] == nullptr) {
      throw Error(Code::BadInput, "input '", inputs_[i].name, "' is missing: expected ",
                  inputs_[i].describe(), "; the inputs are ", listNames(inputs_));
    }
    inputs_[i].check(bound[i]->tensor, "input");
  }
  for (const auto& [first, second] : equalities_) {
    const int64_t size = bound[first.input]->tensor.shape[first.dimension];
    const aotc_tensor& tensor = bound[second.input]->tensor;
    if (tensor.shape[second.dimension] == size) continue;
    inputs_[second.input].reject(
        tensor, "input",
        concat("dimension ", second.dimension, " must equal dimension ", first.dimension, " of '",
               inputs_[first.input].name, "', which is ", size));
  }
}

void Signature::bindOutputs(std::span<const aotc_argument> given, Binding& bound) const {
  bound.assign(outputs_.size(), nullptr);
  for (size_t i = 0; i < given.size(); ++i) {
    const size_t position = given[i].name != nullptr ? findOutput(given[i].name) : i;
    if (position >= outputs_.size()) {
      throw Error(Code::BadInput, "memory is given for ", given.size(),
                  " outputs, but the outputs are ", listNames(outputs_));
    }
    assign(bound, position, given[i], outputs_[position], "output");
    outputs_[position].checkType(given[i].tensor, "output");
  }
}

void Signature::checkWrites(const Binding& boundInputs, const Binding& boundOutputs) const {
  const auto checkTarget = [&](const aotc_argument& target, const Port& port, const char* role) {
    const auto refuse = [&](const auto&... why) {
      throw Error(Code::BadInput, "the model writes to ", role, " '", port.name, "', but ", why...);
    };
    const auto overlaps = [&](const aotc_argument* other) {
      return other != nullptr && other != &target && overlap(target.tensor, other->tensor);
    };
    if ((target.flags & AOTC_WRITABLE) == 0) refuse("it is read-only");
    if (overlapsItself(target.tensor)) refuse("its elements share memory; pass a copy");
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (overlaps(boundInputs[i])) refuse("it overlaps input '", inputs_[i].name, "'");
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (overlaps(boundOutputs[i])) refuse("it overlaps output '", outputs_[i].name, "'");
    }
  };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].written != 0) checkTarget(*boundInputs[i], inputs_[i], "input");
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (boundOutputs[i] != nullptr) checkTarget(*boundOutputs[i], outputs_[i], "output");
  }
}

const Port& Signature::checkOutput(int64_t index, const int64_t* shape,
                                   const Binding& boundOutputs) const {
  if (static_cast<uint64_t>(index) >= outputs_.size()) {
    throw Error(Code::Internal, "the model's code asked for an unknown output ", index);
  }
  const Port& port = outputs_[index];
  char somewhere = 0;
  const aotc_tensor wanted{&somewhere, {AOTC_CPU, 0}, port.ndim, port.dtype, shape};
  if (const char* fault = faultOf(wanted)) {
    throw Error(Code::BadInput, "output '", port.name, "' would be ", describe(wanted), ": ",
                fault);
  }
  const aotc_argument* given = boundOutputs[index];
  if (given != nullptr && !std::ranges::equal(shapeOf(given->tensor), shapeOf(wanted))) {
    throw Error(Code::BadInput, "output '", port.name, "': expected ", describe(wanted), ", got ",
                describe(given->tensor));
  }
  return port;
}

bool Signature::isGuard(const Failure& failure) const {
  return siteOf(failure, {entry_->sites, entry_->n_sites}).is_guard != 0;
}

std::string Signature::explain(const Failure& failure, const Binding& boundInputs) const {
  const schema::Site& site = siteOf(failure, {entry_->sites, entry_->n_sites});
  std::string text = loader::explain(failure, site);
  for (size_t i = 0; site.is_guard != 0 && i < inputs_.size(); ++i) {
    text += concat("\n  input '", inputs_[i].name, "': expected ", inputs_[i].describe(), ", got ",
                   describe(boundInputs[i]->tensor));
  }
  return text;
}

}  // namespace aotc::loader
