#include "kernels/cpu/microkernel.h"

#include <gtest/gtest.h>

#include <set>

namespace aotc::kernels {
namespace {

std::vector<Target> allTargets() {
  std::vector<Target> targets;
  for (const loader::CpuTarget& row : loader::kCpuTargets) targets.push_back(findTarget(row.name));
  return targets;
}

TEST(Microkernels, HaveNamesOfTheirOwn) {
  std::set<std::string_view> names;
  for (const Microkernel& row : microkernels())
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
}

TEST(Microkernels, EveryTargetHasOneForEachForm) {
  for (const Microkernel& row : microkernels()) {
    for (const Target& target : allTargets()) EXPECT_NO_THROW(findMicrokernel(row.form, target));
  }
}

TEST(Microkernels, NoneIsHiddenByAnEarlierRow) {
  for (const Microkernel& row : microkernels()) {
    const auto takesIt = [&](const Target& target) {
      return &findMicrokernel(row.form, target) == &row;
    };
    EXPECT_TRUE(std::ranges::any_of(allTargets(), takesIt)) << row.name;
  }
}

TEST(Microkernels, EachGivesWellFormedCodeWhereItMayRun) {
  for (const Microkernel& row : microkernels()) {
    for (const Target& target : allTargets()) {
      if (!target.has(row.features)) continue;
      const TileFunction tile{&row, 2 * kLineFloats};
      Module module(target);
      tile.define(module, target);
      EXPECT_NE(module.text().find(tile.symbol(target)), std::string::npos) << row.name;
    }
  }
}

TEST(Microkernels, AFormWithNoRowIsNamed) {
  EXPECT_THROW(findMicrokernel({DType::Bool, DType::Bool, DType::Bool}, allTargets()[0]),
               InternalError);
}

}  // namespace
}  // namespace aotc::kernels
