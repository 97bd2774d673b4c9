#include "loader/foreign/operators.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <numeric>

#include "loader/foreign/schema_spelling.h"
#include "loader/foreign/torch_plugin.h"
#include "loader/names.h"
#include "loader/runtime/signature.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {
namespace {

[[noreturn]] void refuseMetadata() {
  throw Error(Code::Corrupt, "the artifact's metadata has a malformed call of a foreign operator");
}

/// Why the operator that was found will not do, or nothing.
std::string mismatchOf(const Aotc__Format__ForeignOperator& wanted, const aotc_operator& found) {
  if (found.schema == nullptr) return "it was supplied without a schema";
  if (!isSameSchema(found.schema, wanted.schema)) {
    return concat("it was exported as `", wanted.schema, "`, but is now `", found.schema,
                  "`; export again");
  }
  if (found.layout != nullptr && std::string_view(found.layout) != wanted.layout) {
    return concat("it was exported as ", wanted.layout, ", but is now tagged ", found.layout,
                  "; export again");
  }
  return {};
}

/// Fills in `found`, or says why it cannot.
std::string find(const char* name, const aotc_load_options& options, aotc_operator& found) {
  if (options.find_operator != nullptr) {
    const char* problem = options.find_operator(options.operator_context, name, &found);
    if (problem != nullptr) return problem;
    if (found.call != nullptr) return {};
  }
  try {
    if (const char* problem = openTorchPlugin().find_operator(nullptr, name, &found)) {
      return concat("no callback is registered for it, and ", problem);
    }
    return {};
  } catch (const Error& error) {
    return concat("no callback is registered for it, and ", error.what());
  }
}

aotc_value valueOf(const schema::ForeignValue& from) {
  aotc_value value{};
  std::memcpy(&value.kind, &from.kind, sizeof(value.kind));
  if (value.kind < AOTC_VALUE_NONE || value.kind > AOTC_VALUE_LIST) refuseMetadata();
  if (value.kind == AOTC_VALUE_STRING) value.as.string = from.text;
  if (value.kind != AOTC_VALUE_DTYPE && value.kind != AOTC_VALUE_TENSOR) return value;
  aotc_dtype dtype = dtypeOf(from.dtype);
  if (from.is_complex != 0) dtype = {AOTC_COMPLEX, static_cast<uint8_t>(2 * dtype.bits), 1};
  if (from.count >= kMaxRank) refuseMetadata();
  if (value.kind == AOTC_VALUE_DTYPE) {
    value.as.dtype = dtype;
  } else {
    value.as.tensor = {.ndim = static_cast<int32_t>(from.count), .dtype = dtype};
  }
  return value;
}

/// The description has each list's items just after it; here they are made adjacent.
void arrangeArguments(ForeignOperators::Use& use) {
  const std::span given(use.description->arguments, use.description->n_arguments);
  size_t items = 0;
  for (const schema::ForeignValue* from : given) {
    if (valueOf(*from).kind == AOTC_VALUE_LIST) items += from->count;
  }
  if (items > given.size()) refuseMetadata();
  use.argumentCount = given.size() - items;
  use.values.resize(given.size());

  struct Run {
    size_t next;
    size_t end;
  };
  std::vector<Run> open = {{0, use.argumentCount}};
  size_t used = use.argumentCount;
  for (const schema::ForeignValue* from : given) {
    while (!open.empty() && open.back().next == open.back().end) open.pop_back();
    if (open.empty()) refuseMetadata();
    use.positions.push_back(open.back().next++);
    aotc_value& value = use.values[use.positions.back()] = valueOf(*from);
    if (value.kind != AOTC_VALUE_LIST) continue;
    value.as.list = {use.values.data() + used, from->count};
    open.push_back({used, used + from->count});
    used += from->count;
  }
}

void arrangeResults(ForeignOperators::Use& use) {
  for (const auto* from : std::span(use.description->results, use.description->n_results)) {
    const aotc_value value = valueOf(*from);
    std::vector<int32_t> dimensions(value.kind == AOTC_VALUE_TENSOR ? from->count : 0);
    std::iota(dimensions.begin(), dimensions.end(), 0);
    if (!std::ranges::is_permutation(std::span(from->order, from->n_order), dimensions) ||
        (value.kind > AOTC_VALUE_FLOAT && value.kind != AOTC_VALUE_TENSOR)) {
      refuseMetadata();
    }
    use.results.push_back({value});
  }
}

}  // namespace

void ForeignOperators::Release::operator()(aotc_operator* supplied) const {
  if (supplied->release != nullptr) supplied->release(supplied->context);
  delete supplied;
}

ForeignOperators::ForeignOperators(const Metadata& metadata, const aotc_load_options& options) {
  const std::span wanted(metadata->foreign_operators, metadata->n_foreign_operators);
  if (wanted.empty()) return;
  if (options.op_library_count != 0 && options.op_libraries == nullptr) {
    throw Error(Code::BadInput, "`options->op_libraries` is a null pointer");
  }
  for (const char* path : std::span(options.op_libraries, options.op_library_count)) {
    loadOperatorLibrary(path);
  }

  std::string problems;
  for (const auto* op : wanted) {
    aotc_operator& found = *supplied_.emplace_back(new aotc_operator{sizeof(aotc_operator)});
    std::string problem = find(op->name, options, found);
    if (problem.empty()) problem = mismatchOf(*op, found);
    if (!problem.empty()) problems += concat("\n  ", op->name, ": ", problem);
  }
  if (!problems.empty()) {
    throw Error(Code::Incompatible, "the model calls operators that are not supplied:", problems);
  }

  uses_.reserve(metadata->n_foreign_calls);
  for (const auto* call : std::span(metadata->foreign_calls, metadata->n_foreign_calls)) {
    if (call->callee >= wanted.size()) refuseMetadata();
    Use& use =
        uses_.emplace_back(Use{call, wanted[call->callee]->name, supplied_[call->callee].get()});
    arrangeArguments(use);
    arrangeResults(use);
  }
}

const ForeignOperators::Use& ForeignOperators::use(int64_t index) const {
  if (static_cast<uint64_t>(index) >= uses_.size()) refuseMetadata();
  return uses_[index];
}

}  // namespace aotc::loader
