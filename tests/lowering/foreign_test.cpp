#include <gmock/gmock.h>

#include "lowering/foreign/schema.h"
#include "lowering/schedule/memory_plan.h"
#include "tests/lowering/lowered.h"

namespace aotc::lowering {
namespace {

constexpr std::string_view kProgram = R"ir(
  symbol s0 min 0 hint 3
  argument %x: f32[s0, 4] strides[4, 1]
  prim.declare(schema="my::mix(Tensor(a!) to, Tensor from, float unit=0.5) -> Tensor")
  %y: f32[s0, 4] strides[4, 1] = aten.sin.default(self=%x)
  %row: f32[s0] strides[4] = aten.select.int(self=%x, dim=1, index=2)
  %unused: f32[s0] strides[1] = my.mix.default(to=%row, from=%y)
  %again: f32[s0] strides[1] = my.mix.default(to=%row, from=%y)
  return %y
)ir";

std::vector<ForeignCall*> callsOf(Schedule& schedule) {
  std::vector<ForeignCall*> calls;
  for (Step& step : schedule.steps) {
    if (auto* call = std::get_if<ForeignCall>(&step.action)) calls.push_back(call);
  }
  return calls;
}

TEST(ForeignCalls, StayThoughUnusedAndWriteInPlace) {
  Schedule schedule = lowerText(kProgram).run;
  EXPECT_EQ(launchesOf(schedule).size(), 1);
  ASSERT_EQ(callsOf(schedule).size(), 2);
  for (const ForeignCall* call : callsOf(schedule)) {
    EXPECT_EQ(schedule.buffers[call->operands[0].buffer].kind, Buffer::Kind::Input);
  }
}

TEST(ForeignCalls, ParseBackAfterEveryPass) {
  const auto observe = [](auto name, auto extension, const auto& text) {
    if (extension == "ir") EXPECT_NO_THROW(ir::parse(text())) << name << '\n' << text();
  };
  lower({{.graph = ir::parse(kProgram), .observe = observe}}, {});
}

TEST(VerifyMemory, CatchesAForeignCallThatWritesOverWhatItReads) {
  Schedule schedule = lowerText(kProgram).run;
  ForeignCall& call = *callsOf(schedule)[0];
  call.operands[1] = call.operands[0];
  EXPECT_THAT([&] { verifyMemory(schedule); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr("in the wrong memory")));
}

TEST(Schemas, AreReadAsTorchPrintsThem) {
  const foreign::Schema schema = foreign::parseSchema(
      "a::b.out(Tensor(a -> *) x, Tensor($0! -> )[]? ys, int[2] n=1, str s=\"|, \\\"\", *, "
      "ScalarType? t=4) -> (Tensor(a)[] parts, SymInt) | flexible_layout needs_contiguous_strides");
  EXPECT_EQ(schema.name, "a.b.out");
  EXPECT_EQ(schema.layout, foreign::Layout::Contiguous);
  ASSERT_EQ(schema.parameters.size(), 5);
  EXPECT_FALSE(schema.parameters[0].isWritten);
  EXPECT_TRUE(schema.parameters[1].isWritten && schema.parameters[1].isList);
  EXPECT_EQ(schema.parameters[2].length, 2);
  EXPECT_EQ(defaultOf(schema.parameters[3])->get<std::string>(), "|, \"");
  EXPECT_EQ(defaultOf(schema.parameters[4])->get<DType>(), DType::I64);
  EXPECT_EQ(schema.results.at(0).alias, schema.parameters[0].alias);
  EXPECT_THROW(foreign::parseSchema("a::b() -> () | needs_contiguous_stride"), UserError);
}

TEST(Schemas, RefuseATagThatIsNotKnown) {
  EXPECT_THAT(foreign::parseSchema("a::b() -> () | nondeterministic_seeded").tags,
              testing::ElementsAre("nondeterministic_seeded"));
  EXPECT_THAT([] { foreign::parseSchema("a::b() -> () | pointwise nondeterministic"); },
              testing::ThrowsMessage<UserError>(testing::HasSubstr("'nondeterministic' is not")));
}

}  // namespace
}  // namespace aotc::lowering
