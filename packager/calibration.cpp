#include "packager/calibration.h"

#include <fmt/format.h>

#include <span>

#include "support/memory.h"

namespace aotc::packager {
namespace {

using lowering::Calibration;

ir::Value addVector(ir::Graph& graph, ir::Role role, std::string_view name, ir::DType dtype,
                    int64_t size) {
  const ir::Value input = graph.add({.dtype = dtype, .shape = {size}, .traced = {{{1}}}});
  graph.body.parameters.push_back(input);
  graph.inputs.push_back({role, std::string(name)});
  return input;
}

}  // namespace

void extendFor(const Calibration& calibration, exporter::Program& program) {
  if (calibration.purpose == Calibration::Purpose::Observe)
    return program.signature.outputs.push_back({"aotc.statistics"});
  const ir::Value table = addVector(program.graph, ir::Role::Constant, Calibration::kTableName,
                                    ir::DType::F32, std::ssize(calibration.table));
  program.weights[table] = {std::as_bytes(std::span(calibration.table)).data(), table};
  if (calibration.purpose != Calibration::Purpose::Compare) return;
  addVector(program.graph, ir::Role::Argument, Calibration::kSwitchesName, ir::DType::Bool,
            std::ssize(calibration.layers));
  program.signature.inputs.push_back({std::string(Calibration::kSwitchesName)});
}

std::string fingerprintOf(const Calibration& calibration) {
  ir::Hash hash;
  hash.add(static_cast<int>(calibration.purpose));
  for (const auto& [key, layer] : calibration.layers)
    hash.add(key).add(layer.offset).add(layer.hasFixedSteps ? 1 : 0).add(layer.staysFloat ? 1 : 0);
  hash.add(support::textOf(std::as_bytes(std::span(calibration.table))));
  return fmt::format("{:016x}{:016x}", hash.high, hash.low);
}

}  // namespace aotc::packager
