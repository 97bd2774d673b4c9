#include "loader/foreign/schema_spelling.h"

#include <gtest/gtest.h>

namespace aotc::loader {
namespace {

TEST(SchemaSpelling, IgnoresHowOneOperatorIsWritten) {
  EXPECT_TRUE(isSameSchema("n::f.default(Tensor x,SymInt n = 1)->(Tensor y)",
                           "n::f(Tensor x, int n=1) -> Tensor"));
  EXPECT_TRUE(isSameSchema(
      "n::f(float e=1e-5, float[] s=[1., -2], str m='a b') -> ()",
      R"(n::f(float e=1.0000000000000001e-05, float[] s=[1, -2.0], str m="a b") -> ())"));
  EXPECT_TRUE(isSameSchema("n::f(Tensor! x, Tensor(b!) y) -> Tensor(b!)",
                           "n::f(Tensor($0! -> ) x, Tensor(a1!) y) -> Tensor(a1!)"));
}

TEST(SchemaSpelling, TellsOperatorsApart) {
  const char* schema = "n::f(Tensor(a!) x, Tensor(b) y, str m='a b', int n=1) -> Tensor(b)";
  for (const char* other : {
           "n::f.out(Tensor(a!) x, Tensor(b) y, str m='a b', int n=1) -> Tensor(b)",
           "n::f(Tensor(a) x, Tensor(b) y, str m='a b', int n=1) -> Tensor(b)",
           "n::f(Tensor(a!) x, Tensor(b) z, str m='a b', int n=1) -> Tensor(b)",
           "n::f(Tensor(a!) x, Tensor(b) y, str m='ab', int n=1) -> Tensor(b)",
           "n::f(Tensor(a!) x, Tensor(b) y, str m='a b', int n=2) -> Tensor(b)",
           "n::f(Tensor(a!) x, Tensor(b) y, str m='a b', float n=1) -> Tensor(b)",
           "n::f(Tensor(a!) x, Tensor(b) y, str m='a b', int n=1) -> Tensor(a)",
           "n::f(Tensor(a!) x, Tensor(b) y, str m='a b', int n=1) -> (Tensor(b), int)",
           "n::f(Tensor(",
       }) {
    EXPECT_FALSE(isSameSchema(schema, other)) << other;
  }
}

}  // namespace
}  // namespace aotc::loader
