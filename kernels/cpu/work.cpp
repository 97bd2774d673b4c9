#include "kernels/cpu/work.h"

#include "kernels/codegen/parameters.h"
#include "loader/format/abi.h"
#include "lowering/indexing.h"

namespace aotc::kernels {
namespace {

using Type = Module::Type;

/// The least work that is worth handing to another thread.
constexpr int64_t kCyclesPerItem = 4000;

}  // namespace

// It cuts them into runs along the last dimension.
void emitUnits(Emitter& emitter, const Work& work, const Val& begin, const Val& end) {
  std::vector<Val> sizes;
  for (const Sym& size : work.units) sizes.push_back(emitter.index(size));
  if (sizes.size() == 1) return work.emit(emitter, {}, begin, end);
  const Val length = sizes.back();
  emitter.code().loop(begin / length, divideUp(end, length), 1, [&](const Val& run) {
    std::vector<Val> outer(sizes.size() - 1);
    Val rest = run;
    for (size_t d = outer.size(); d-- > 1; rest = rest / sizes[d]) outer[d] = rest % sizes[d];
    outer[0] = rest;
    const Val start = run * length;
    emitter.scoped([&] {
      work.emit(emitter, outer, maximum(begin - start, 0), minimum(end - start, length));
    });
  });
}

Work planWork(const Kernel& kernel, const Target& target) {
  const auto plan = [&](const auto& body) -> Work {
    if constexpr (requires { planWork(kernel, body, target); }) {
      return planWork(kernel, body, target);
    } else {
      throw InternalError("a CPU cannot run {}", kernel.name);
    }
  };
  return std::visit(plan, kernel.body);
}

Work workOver(const Index& variables, const Sym& cyclesPerUnit,
              std::function<void(Emitter&)> body) {
  const Index all = variables.empty() ? Index{0} : variables;
  Shape units;
  for (const Sym& variable : all) units.push_back(extentOf(variable));
  return {units, cyclesPerUnit,
          [all, body = std::move(body)](Emitter& emitter, const std::vector<Val>& outer,
                                        const Val& begin, const Val& end) {
            for (size_t d = 0; d < outer.size(); ++d) emitter.bind(all[d], outer[d]);
            emitter.forEach(all.back(), begin, end, [&] { body(emitter); });
          }};
}

void defineTask(Module& module, const std::string& name, const Kernel& kernel, const Work& work) {
  const Parameters parameters{kernel};
  const size_t count = parameters.count();
  // Only as parameters can the operands be declared not to overlap.
  const std::string body = name + ".body";
  const auto types = lowering::concat(parameters.types(Type::Unaliased), {Type::I64, Type::I64});
  module.define({body, types, Type::Void, Module::Visibility::Inlined},
                [&](Code& code, const auto& values) {
                  Emitter emitter = parameters.emitter(code, values);
                  emitUnits(emitter, work, values[count], values.back());
                });

  module.define({name, {Type::Pointer, Type::I64, Type::I64}},
                [&](Code& code, const std::vector<Val>& values) {
                  std::vector<Val> fields;
                  for (size_t i = 0; i < count + 2; ++i) {
                    const size_t offset = i * sizeof(int64_t);
                    fields.push_back(parameters.isPointer(i) ? code.pointerAt(values[0], offset)
                                                             : code.integerAt(values[0], offset));
                  }
                  const Val grain = fields[count];
                  fields[count] = values[1] * grain;
                  fields.back() = minimum(values[2] * grain, fields.back());
                  code.call(body, fields);
                });
}

void defineLauncher(Module& module, const std::string& name, const std::string& task,
                    const Kernel& kernel, const Work& work) {
  const Parameters parameters{kernel};
  module.define({name, parameters.types(Type::Pointer)}, [&](Code& code, const auto& values) {
    Emitter emitter = parameters.emitter(code, values);
    const Val units = emitter.index(product(work.units));
    const Val grain = divideUp(kCyclesPerItem, maximum(emitter.index(work.cyclesPerUnit), 1));
    // The closure holds the parameters, the units in an item, and the number of units.
    const std::vector<Val> fields = lowering::concat(values, {grain, units});
    const Val closure = code.array(DType::I64, std::ssize(fields));
    for (int64_t i = 0; i < std::ssize(fields); ++i) code.store(closure + i, fields[i]);
    const Val items = divideUp(units, grain);
    const auto alone = [&] { code.call(task, {closure, code.integer(0), items}); };
    const auto shared = [&] {
      const Val host = code.pointerAt(values[0], offsetof(aotc_abi_call, host));
      code.call(code.pointerAt(host, offsetof(aotc_abi_host, parallel_for)),
                {values[0], code.function(task), closure, items});
    };
    code.when(0 < units, [&] { code.when(units < grain * 2, alone, shared); });
  });
}

}  // namespace aotc::kernels
