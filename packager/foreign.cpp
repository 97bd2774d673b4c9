#include "packager/foreign.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "ir/complex.h"
#include "loader/foreign/schema_spelling.h"
#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "packager/torch_tool.h"
#include "support/scratch_directory.h"

namespace aotc::packager {
namespace {

namespace foreign = lowering::foreign;
namespace fs = std::filesystem;
using format::ForeignValue;
using lowering::ForeignCall;

void collectOperators(const ir::Block& block, std::set<std::string>& names) {
  for (const ir::Node& node : block.nodes) {
    if (!node.is<ir::AtenCall>()) continue;
    const bool isWrapper = node.op().starts_with("higher_order.");
    if (!isWrapper) names.insert(node.op());
    forEachBlock(node, [&](const ir::Block& nested) { collectOperators(nested, names); });
    forEachLeaf(node.aten().args, [&](const ir::Arg& arg) {
      const auto* wrapped = arg.getIf<std::string>();
      if (isWrapper && wrapped != nullptr && std::ranges::count(*wrapped, '.') == 2) {
        names.insert(*wrapped);
      }
    });
  }
}

void addSchemas(const fs::path& path, foreign::Schemas& schemas) {
  std::ifstream file(path);
  if (!file || fs::is_directory(path))
    throw UserError("cannot read the schemas in {}", path.string());
  std::ostringstream text;
  text << file.rdbuf();
  withErrorContext(path.string(), [&] {
    for (const foreign::Schema& schema : foreign::parseSchemas(text.str())) {
      const foreign::Schema& first = schemas.emplace(schema.name, schema).first->second;
      const auto tagsOf = [](const foreign::Schema& x) {
        return std::set(x.tags.begin(), x.tags.end());
      };
      if (!loader::isSameSchema(first.text, schema.text) || tagsOf(first) != tagsOf(schema)) {
        throw UserError("{} is declared in two ways", schema.name);
      }
    }
  });
}

/// Returns why the operators that are still missing are.
std::string askLibtorch(const std::vector<std::string>& names, const CompileOptions& options,
                        foreign::Schemas& schemas) {
  try {
    const support::ScratchDirectory scratch;
    const std::string output = scratch.file("schemas.txt");
    runTorchTool(output, "schemas", options.opLibraries, names);
    addSchemas(output, schemas);
  } catch (const UserError& error) {
    // With no library to load, libtorch may well not be needed.
    if (!options.opLibraries.empty()) throw;
    return fmt::format("libtorch could not be asked for its schema: {}", error.what());
  }
  return "torch has no such operator; import the module that defines it, or name its library with "
         "--op-library";
}

void describeType(ir::DType dtype, bool isComplex, ForeignValue& value) {
  value.set_dtype(static_cast<format::DType>(dtype));
  value.set_is_complex(isComplex);
}

void describeTensor(const foreign::View& view, ForeignValue& value) {
  value.set_kind(ForeignValue::TENSOR);
  describeType(view.dtype, view.isComplex, value);
  value.set_count(view.shape.size() - (view.isComplex ? 1 : 0));
}

void describeArgument(const ir::Arg& arg, const foreign::Operand*& next,
                      format::ForeignCall& call) {
  ForeignValue& value = *call.add_arguments();
  if (foreign::isTensorArg(arg)) return describeTensor(*next++, value);
  if (complexOf(arg)) return value.set_kind(ForeignValue::COMPLEX);
  if (arg.getIf<bool>() != nullptr || arg.getIf<ir::SymBool>() != nullptr) {
    value.set_kind(ForeignValue::BOOL);
  } else if (arg.getIf<ir::Sym>() != nullptr) {
    value.set_kind(ForeignValue::INT);
  } else if (arg.getIf<double>() != nullptr || arg.getIf<ir::SymFloat>() != nullptr) {
    value.set_kind(ForeignValue::FLOAT);
  } else if (const auto* text = arg.getIf<std::string>()) {
    value.set_kind(ForeignValue::STRING);
    value.set_text(*text);
  } else if (const auto* dtype = arg.getIf<ir::DType>()) {
    value.set_kind(ForeignValue::DTYPE);
    describeType(partOf(*dtype), isComplex(*dtype), value);
  } else if (const auto* list = arg.getIf<ir::Arg::List>()) {
    value.set_kind(ForeignValue::LIST);
    value.set_count(list->size());
    for (const ir::Arg& item : *list) describeArgument(item, next, call);
  }
}

void describeResults(const foreign::Call& from, const ForeignCall& step,
                     const lowering::Lowered& lowered, format::ForeignCall& call) {
  auto held = step.results.begin();
  for (const foreign::Result& result : from.results) {
    ForeignValue& value = *call.add_results();
    if (result.kind == foreign::Result::Kind::Number) {
      value.set_kind(result.dtype == ir::DType::Bool ? ForeignValue::BOOL
                     : isFloat(result.dtype)         ? ForeignValue::FLOAT
                                                     : ForeignValue::INT);
    }
    if (result.kind != foreign::Result::Kind::Tensor) continue;
    describeTensor(result, value);
    const ir::Tensor& stored = lowered.graph[held->tensor];
    for (const int d :
         stored.shape == result.shape ? stored.order : lowering::rowMajor(result.shape.size())) {
      if (std::cmp_less(d, value.count())) value.add_order(d);
    }
    const lowering::Buffer& buffer = lowered.run.buffers[held++->buffer];
    if (buffer.kind == lowering::Buffer::Kind::Output) value.set_output(buffer.position + 1);
  }
}

int intern(const foreign::Call& call, format::Metadata& metadata) {
  const foreign::Schema schema = foreign::parseSchema(call.schema);
  for (int i = 0; i < metadata.foreign_operators_size(); ++i) {
    if (metadata.foreign_operators(i).name() == schema.name) return i;
  }
  format::ForeignOperator& op = *metadata.add_foreign_operators();
  op.set_name(schema.name);
  op.set_schema(schema.text);
  op.set_layout(std::string(foreign::tagOf(schema.layout)));
  for (const std::string& tag : schema.tags) op.add_tags(tag);
  return metadata.foreign_operators_size() - 1;
}

/// A copy counts if it was made for a call, or takes what a call gave to where the caller wants it.
void countCopies(const lowering::Lowered& lowered, int firstCall, format::Metadata& metadata) {
  const lowering::Schedule& schedule = lowered.run;
  std::map<int, int> byLocation;
  std::map<ir::Value, int> byTensor;
  for (const lowering::Step& step : schedule.steps) {
    const auto* call = std::get_if<ForeignCall>(&step.action);
    if (call == nullptr) continue;
    const auto index = static_cast<int>(byLocation.size());
    byLocation[step.location] = index;
    for (const ir::Value result : call->node.results) byTensor[result] = index;
  }
  for (const lowering::Step& step : schedule.steps) {
    const auto* launch = std::get_if<lowering::Launch>(&step.action);
    if (launch == nullptr || launch->reads.empty()) continue;
    const lowering::Kernel& kernel = schedule.kernels[launch->kernel];
    const auto* loop = std::get_if<lowering::LoopKernel>(&kernel.body);
    if (loop == nullptr || loop->value->op != ir::Op::Load) continue;
    const lowering::Buffer::Kind kind = schedule.buffers[launch->operands[0]].kind;
    const bool leaves = kind == lowering::Buffer::Kind::Input ||
                        kind == lowering::Buffer::Kind::State ||
                        kind == lowering::Buffer::Kind::Output;
    const ir::Value source = launch->reads[0].tensor;
    const bool isWhole = product(lowered.graph[source].shape) == product(kernel.extents);
    const auto own = byLocation.find(step.location);
    if (own == byLocation.end() && !(leaves && isWhole && byTensor.contains(source))) continue;
    const int index = own != byLocation.end() ? own->second : byTensor[source];
    if (own != byLocation.end()) byTensor.emplace(launch->result, index);
    format::ForeignCall& call = *metadata.mutable_foreign_calls(firstCall + index);
    call.set_copied_bytes(call.copied_bytes() +
                          product(kernel.extents).hint() * byteSize(loop->value.dtype()));
  }
}

}  // namespace

void declareOperators(ir::Graph& graph, const CompileOptions& options) {
  foreign::Schemas schemas;
  for (const fs::path& path : options.opSchemas) addSchemas(path, schemas);
  std::set<std::string> used;
  collectOperators(graph.body, used);
  std::vector<std::string> missing;
  for (const std::string& name : used) {
    const bool isTorchs = name.starts_with("aten.") || name.starts_with("prims.");
    // A collective can only ever be called, so nothing falls back.
    const bool mayCall = options.allowFallback || name.starts_with("_c10d_functional.") ||
                         (!isTorchs && !options.opLibraries.empty());
    if (mayCall && !schemas.contains(name)) missing.push_back(name);
  }
  const std::string problem =
      missing.empty() && options.opLibraries.empty() ? "" : askLibtorch(missing, options, schemas);

  std::vector<ir::Node> declarations;
  for (const std::string& name : used) {
    if (const auto found = schemas.find(name); found != schemas.end()) {
      declarations.push_back({ir::prim::Declare{.schema = found->second.line()}});
    } else if (std::ranges::count(missing, name) > 0) {
      declarations.push_back({ir::prim::Declare{.op = name, .problem = problem}});
    }
  }
  graph.body.nodes.insert(graph.body.nodes.begin(), declarations.begin(), declarations.end());
}

void describeForeignCalls(const lowering::Lowered& lowered, format::Metadata& metadata) {
  const int firstCall = metadata.foreign_calls_size();
  for (const lowering::Step& step : lowered.run.steps) {
    const auto* made = std::get_if<ForeignCall>(&step.action);
    if (made == nullptr) continue;
    const auto& from = made->node.as<foreign::Call>();
    format::ForeignCall& call = *metadata.add_foreign_calls();
    call.set_callee(intern(from, metadata));
    const foreign::Operand* next = from.operands.data();
    for (const ir::Arg& argument : from.arguments) describeArgument(argument, next, call);
    describeResults(from, *made, lowered, call);
    call.set_checks_strides(from.checksStrides);
    call.set_source(lowered.graph.source(step.location));
  }
  countCopies(lowered, firstCall, metadata);
}

void logForeignCalls(const format::Metadata& metadata) {
  std::string text;
  for (uint32_t i = 0; std::cmp_less(i, metadata.foreign_operators_size()); ++i) {
    text += "\n  " + metadata.foreign_operators(static_cast<int>(i)).name();
    std::set<std::string> seen = {""};
    for (const format::ForeignCall& call : metadata.foreign_calls()) {
      if (call.callee() == i && seen.insert(call.source()).second) {
        text += "\n    at " + call.source();
      }
    }
  }
  if (text.empty()) return;
  spdlog::info("these operators are not compiled, and must be supplied at load:{}", text);
}

}  // namespace aotc::packager
