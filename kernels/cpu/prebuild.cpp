// A step of aotc's own build: writes the source file that defines what prebuilt.h declares.
#include <fmt/format.h>
#include <fmt/os.h>

#include <cstdio>
#include <exception>

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {
namespace {

constexpr int kWidestPanel = 5 * kLineFloats;

void writeCase(fmt::ostream& out, const TileFunction& tile, const Microkernel& choice) {
  Module module(tile.targetOf(choice));
  tile.define(module, choice);
  module.optimize();
  const std::string object = module.compile();
  out.print("  if (symbol == \"{}\") return {{\"", tile.symbol(choice));
  for (const unsigned char byte : object) out.print("\\{:o}", byte);
  out.print("\", {}}};\n", object.size());
}

/// Has the float32 tiles of the default targets.
void writeSource(fmt::ostream& out) {
  out.print("#include \"kernels/cpu/prebuilt.h\"\n\n");
  out.print("std::string_view aotc::kernels::prebuiltObject(std::string_view symbol) {{\n");
  for (const loader::CpuTarget& target : loader::kCpuTargets) {
    if (!target.isDefault) continue;
    for (int panel = kLineFloats; panel <= kWidestPanel; panel += kLineFloats) {
      const TileForm form{DType::F32, DType::F32, DType::F32, {.panel = panel}};
      const TileFunction tile(form, findTarget(target.name));
      for (const Microkernel* choice : tile.choices()) writeCase(out, tile, *choice);
    }
  }
  out.print("  return {{}};\n}}\n");
}

}  // namespace
}  // namespace aotc::kernels

int main(int /*argc*/, char** argv) {
  try {
    fmt::ostream out = fmt::output_file(argv[1]);
    aotc::kernels::writeSource(out);
    out.close();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
