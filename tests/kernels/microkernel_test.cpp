#include "kernels/cpu/microkernel.h"

#include <gtest/gtest.h>

#include <set>

#include "kernels/cpu/prebuilt.h"

namespace aotc::kernels {
namespace {

std::vector<Target> allTargets() {
  std::vector<Target> targets;
  for (const loader::CpuTarget& row : loader::kCpuTargets) targets.push_back(findTarget(row.name));
  return targets;
}

/// Each that lowering can ask for.
std::vector<TileForm> allForms() {
  using enum ir::DType;
  using enum TileForm::Terms;
  constexpr int kWidth = 2 * kLineFloats;
  return {{F32, F32, F32, {kWidth}},
          {F64, F64, F64, {kWidth}},
          {F32, F16, F32, {kWidth}},
          {F32, I8, F32, {kWidth}},
          {F32, U8, F32, {kWidth, 32, 8}, Pairs},
          {BF16, BF16, F32, {kWidth, 2}},
          {U8, I8, I32, {kWidth, 4}},
          {U8, I8, F32, {kWidth, 4, 0, true}, Sums},
          {I8, U8, F32, {kWidth, 32, 5}, Compact}};
}

TEST(Microkernels, EachIsChosenSomewhereAndGivesWellFormedCode) {
  std::set<const Microkernel*> chosen;
  std::set<std::string> symbols;
  for (const TileForm& form : allForms()) {
    for (const Target& target : allTargets()) {
      const TileFunction tile(form, target);
      EXPECT_TRUE(target.has(tile.choices().back()->features));
      for (const Microkernel* choice : tile.choices()) {
        chosen.insert(choice);
        EXPECT_TRUE(symbols.insert(tile.symbol(*choice)).second) << tile.symbol(*choice);
        Module module(tile.targetOf(*choice));
        tile.define(module, *choice);
        EXPECT_NE(module.text().find(tile.symbol(*choice)), std::string::npos);
      }
    }
  }
  EXPECT_EQ(chosen.size(), microkernels().size());
}

// In another order than they were built in, since a thread's code generator sees them all.
TEST(Microkernels, ThePrebuiltOnesEqualFreshOnes) {
  for (const loader::CpuTarget& row : loader::kCpuTargets) {
    for (const int lines : {5, 1}) {
      const TileFunction tile({DType::F32, DType::F32, DType::F32, {lines * kLineFloats}},
                              findTarget(row.name));
      const Microkernel& choice = *tile.choices()[0];
      Module module(tile.targetOf(choice));
      tile.define(module, choice);
      module.optimize();
      EXPECT_TRUE(prebuiltObject(tile.symbol(choice)) == (row.isDefault ? module.compile() : ""))
          << tile.symbol(choice);
    }
  }
}

TEST(Microkernels, AFormWithNoRowIsNamed) {
  EXPECT_THROW(TileFunction({DType::Bool, DType::Bool, DType::Bool}, allTargets()[0]),
               InternalError);
}

}  // namespace
}  // namespace aotc::kernels
