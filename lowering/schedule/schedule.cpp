#include "lowering/schedule/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/text.h"

namespace aotc::lowering {
namespace {

std::string bufferText(const Buffer& buffer) {
  constexpr std::array kKinds = {"input", "output",  "state",  "weights",
                                 "arena", "dynamic", "foreign"};
  const bool placed = buffer.kind == Buffer::Kind::Weights || buffer.kind == Buffer::Kind::Arena;
  return fmt::format("{} {}, {} bytes", kKinds.at(static_cast<size_t>(buffer.kind)),
                     placed ? "at " + buffer.offset.str() : std::to_string(buffer.position),
                     buffer.bytes.str());
}

struct StepText {
  const Schedule& schedule;

  std::string operator()(const Launch& step) const {
    return fmt::format("{}{}(b{})", step.isTaken ? step.isTaken->str() + " = " : "",
                       schedule.kernels[step.kernel].name, fmt::join(step.operands, ", b"));
  }
  std::string operator()(const ForeignCall& step) const {
    const auto list = [](const std::vector<Binding>& all) {
      std::vector<std::string> names;
      for (const Binding& held : all) names.push_back(fmt::format("b{}", held.buffer));
      return fmt::format("({})", fmt::join(names, ", "));
    };
    const std::string& schema = step.node.as<prim::Foreign>().schema;
    return fmt::format("call {}{} -> {}", schema.substr(0, schema.find('(')), list(step.operands),
                       list(step.results));
  }
  std::string operator()(const ReadSize& step) const {
    return fmt::format("{} = size {} of input {}", step.symbol.str(), step.dimension, step.input);
  }
  std::string operator()(const ReadScalar& step) const {
    return fmt::format("{} = b{}[0]", step.symbol.str(), step.source.buffer);
  }
  std::string operator()(const Define& step) const {
    return fmt::format("{} = {}", step.symbol.str(), step.value.str());
  }
  std::string operator()(const Assert& step) const {
    return fmt::format("assert {}: {}", step.condition.str(), schedule.sites[step.site].message);
  }
  std::string operator()(const If& step) const { return "if " + step.condition.str(); }
  std::string operator()(const Else& /*step*/) const { return "else"; }
  std::string operator()(const EndIf& /*step*/) const { return "end if"; }
  std::string operator()(const Loop& step) const { return "loop " + step.iteration.str(); }
  std::string operator()(const While& step) const { return "while " + step.condition.str(); }
  std::string operator()(const EndLoop& /*step*/) const { return "end loop"; }
};

}  // namespace

std::vector<Lifetime> lifetimesOf(const Schedule& schedule) {
  std::vector<Lifetime> lifetimes(schedule.buffers.size());
  struct Open {
    int start;
    std::vector<int> older;
  };
  std::vector<Open> open;
  for (int at = 0; at < std::ssize(schedule.steps); ++at) {
    const auto touch = [&](int buffer) {
      Lifetime& lifetime = lifetimes[buffer];
      lifetime = {lifetime.first < 0 ? at : lifetime.first, at};
      const auto outermost = std::ranges::upper_bound(open, lifetime.first, {}, &Open::start);
      if (outermost != open.end()) outermost->older.push_back(buffer);
    };
    const auto& action = schedule.steps[at].action;
    if (const auto* launch = std::get_if<Launch>(&action))
      std::ranges::for_each(launch->operands, touch);
    if (const auto* call = std::get_if<ForeignCall>(&action)) {
      std::ranges::for_each(call->operands, touch, &Binding::buffer);
      std::ranges::for_each(call->results, touch, &Binding::buffer);
    }
    if (const auto* read = std::get_if<ReadScalar>(&action)) touch(read->source.buffer);
    if (const auto* end = std::get_if<EndIf>(&action)) std::ranges::for_each(end->buffers, touch);
    if (const auto* end = std::get_if<EndLoop>(&action)) {
      for (const EndLoop::Carried& carried : end->carried) touch(carried.buffer);
    }
    if (std::holds_alternative<If>(action) || std::holds_alternative<Loop>(action))
      open.push_back({at});
    if (std::holds_alternative<EndIf>(action) || std::holds_alternative<EndLoop>(action)) {
      for (const int buffer : open.back().older) lifetimes[buffer].last = at;
      open.pop_back();
    }
  }
  return lifetimes;
}

std::string print(const Schedule& schedule, const Graph& graph) {
  std::string text = fmt::format("arena: {} bytes\n\n", schedule.arenaBytes.str());
  for (size_t i = 0; i < schedule.buffers.size(); ++i) {
    text += fmt::format("b{}: {}\n", i, bufferText(schedule.buffers[i]));
  }
  for (const Kernel& kernel : schedule.kernels) {
    text += fmt::format("\n{}\n", kernel.name);
    for (const ir::NamedArg& arg : fieldsOf(kernel)) {
      text += fmt::format("  {} = {}\n", arg.name, ir::print(arg.value));
    }
  }
  text += '\n';
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const Step& step = schedule.steps[i];
    text += fmt::format("step {}: {}", i, std::visit(StepText{schedule}, step.action));
    text += step.location < 0 ? "\n" : fmt::format("  // {}\n", graph.source(step.location));
  }
  return text;
}

}  // namespace aotc::lowering
