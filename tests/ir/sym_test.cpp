#include "ir/sym.h"

#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <random>

#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

class SymTest : public testing::Test {
 protected:
  Sym n = Sym::symbol("n", {.min = 0}, 8);
  Sym m = Sym::symbol("m", {1, 100}, 3);
  Sym any = Sym::symbol("any", {}, 5);
  Sym row = Sym::variable(0, n);
  Sym column = Sym::variable(1, m);
};

TEST_F(SymTest, EqualPolynomialsHaveOneForm) {
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ((n + 1 - n).constant(), 1);
  EXPECT_EQ((m * 2 + floorDiv(n, 4) - 1).str(), "floordiv(n, 4) + 2*m - 1");
}

TEST_F(SymTest, SizesWithEqualHintsStayDistinct) {
  const Sym other = Sym::symbol("other", {.min = 0}, n.hint());
  EXPECT_NE(n, other);
  EXPECT_EQ(equal(n, other).constant(), std::nullopt);
}

TEST_F(SymTest, AFlattenedIndexSplitsBackIntoItsParts) {
  const Sym flat = row * m + column;
  EXPECT_EQ(floorDiv(flat, m), row);
  EXPECT_EQ(mod(flat, m), column);
  EXPECT_EQ(floorDiv(row, 4) * 4 + mod(row, 4), row);
}

TEST_F(SymTest, DivisionRoundsDownAsInPython) {
  EXPECT_EQ(floorDiv(-7, 2), -4);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(mod(7, -2), -1);
  EXPECT_EQ(ceilDiv(7, 2), 4);
  EXPECT_EQ(ceilDiv(7, -2), -3);
}

TEST_F(SymTest, RangesDecideOnlyWhatTheyProve) {
  EXPECT_EQ(less(row, n), 1);
  EXPECT_EQ(max(m, 1), m);
  EXPECT_EQ(min(n, Interval::kHighest), n);
  EXPECT_NE(max(n, 1), n);
  EXPECT_EQ(lessEqual(0, any).constant(), std::nullopt);
}

TEST_F(SymTest, FindsStridesAndExactQuotients) {
  EXPECT_EQ(strideOf(row * m * 2 + column, row), m * 2);
  EXPECT_EQ(strideOf(column, row), 0);
  EXPECT_EQ(strideOf(floorDiv(row, 2), row), std::nullopt);
  EXPECT_EQ(exactDiv(n * m + n, m + 1), n);
  EXPECT_EQ(exactDiv(n * m + 1, m), std::nullopt);
}

TEST_F(SymTest, FloatArithmeticIsPythons) {
  const Sym scaled =
      apply(AtomKind::FloatMul, {apply(AtomKind::ToFloat, {n}), std::bit_cast<int64_t>(0.7)});
  EXPECT_EQ(apply(AtomKind::FloatToInt, {scaled}).hint(), 5);
  EXPECT_EQ(apply(AtomKind::FloatRound, {std::bit_cast<int64_t>(2.5)}),
            std::bit_cast<int64_t>(2.0));
}

TEST_F(SymTest, OverflowIsAnError) { EXPECT_THROW(n * (int64_t{1} << 62) * 4, UserError); }

using Point = std::map<std::string, int64_t>;

int64_t roundDown(int64_t a, int64_t b) { return b == 0 ? 0 : (a - (((a % b) + b) % b)) / b; }

/// Evaluates the stored form, with none of the simplifier's help.
int64_t evaluate(const Sym& x, const Point& point) {
  int64_t total = x.constantTerm();
  for (const Term& term : x.terms()) {
    int64_t part = term.coefficient;
    for (const auto& atom : term.factors) {
      const auto operand = [&](int i) { return evaluate(atom->operands[i], point); };
      switch (atom->kind) {
        case AtomKind::Symbol: part *= point.at(atom->name); break;
        case AtomKind::Variable: part *= point.at(variableName(atom->id)); break;
        case AtomKind::FloorDiv: part *= roundDown(operand(0), operand(1)); break;
        case AtomKind::Min: part *= std::min(operand(0), operand(1)); break;
        case AtomKind::Max: part *= std::max(operand(0), operand(1)); break;
        case AtomKind::NonNegative: part *= operand(0) >= 0 ? 1 : 0; break;
        default: part *= operand(0) == 0 ? 1 : 0;
      }
    }
    total += part;
  }
  return total;
}

/// Builds random expressions twice: as a Sym, and as plain integers at a number of points.
class Fuzzer {
 public:
  struct Sample {
    Sym sym;
    /// None where it divides by zero.
    std::vector<std::optional<int64_t>> values;
    std::string text;
  };

  explicit Fuzzer(unsigned seed) : random_(seed) {
    const Sym n = Sym::symbol("n", {.min = 0}, 8);
    const Sym m = Sym::symbol("m", {1, 6}, 3);
    leaves_ = {n,
               m,
               Sym::symbol("any", {}, 5),
               Sym::symbol("low", {-5, -1}, -2),
               Sym::variable(0, m),
               Sym::variable(1, 4),
               Sym::variable(2, n + 1)};
    for (int i = 0; i < 12; ++i) {
      Point point = {
          {"n", pick(0, 9)}, {"m", pick(1, 6)}, {"any", pick(-9, 9)}, {"low", pick(-5, -1)}};
      point["i0"] = pick(0, point["m"] - 1);
      point["i1"] = pick(0, 3);
      point["i2"] = pick(0, point["n"]);
      points.push_back(point);
    }
  }

  std::vector<Point> points;

  Sample make(int depth) {
    if (depth == 0 || pick(0, 7) == 0) return leaf();
    const Sample a = make(depth - 1);
    const Sample b = make(static_cast<int>(pick(0, depth - 1)));
    const Operation& operation = kOperations.at(pick(0, std::ssize(kOperations) - 1));
    Sample result{operation.symbolic(a.sym, b.sym),
                  {},
                  fmt::format("{}({}, {})", operation.name, a.text, b.text)};
    for (size_t i = 0; i < points.size(); ++i) {
      const bool isDefined = a.values[i] && b.values[i] && (!operation.divides || b.values[i] != 0);
      result.values.push_back(isDefined ? std::optional(operation.plain(*a.values[i], *b.values[i]))
                                        : std::nullopt);
    }
    return result;
  }

 private:
  using S = const Sym&;
  using I = int64_t;
  struct Operation {
    std::string_view name;
    Sym (*symbolic)(S, S);
    I (*plain)(I, I);
    bool divides;
  };
  static inline const std::vector<Operation> kOperations = {
      {"add", [](S a, S b) { return a + b; }, [](I a, I b) { return a + b; }},
      {"sub", [](S a, S b) { return a - b; }, [](I a, I b) { return a - b; }},
      {"mul", [](S a, S b) { return a * b; }, [](I a, I b) { return a * b; }},
      {"flatten", [](S a, S b) { return a * 4 + b; }, [](I a, I b) { return (a * 4) + b; }},
      {"floordiv", floorDiv, roundDown, true},
      {"floordiv", floorDiv, roundDown, true},
      {"ceildiv", ceilDiv, [](I a, I b) { return -roundDown(-a, b); }, true},
      {"mod", mod, [](I a, I b) { return a - (b * roundDown(a, b)); }, true},
      {"min", min, [](I a, I b) { return std::min(a, b); }},
      {"max", max, [](I a, I b) { return std::max(a, b); }},
      {"less", less, [](I a, I b) -> I { return a < b; }},
      {"equal", equal, [](I a, I b) -> I { return a == b; }},
      {"distance", [](S a, S b) { return choose(lessEqual(a, b), b - a, a - b); },
       [](I a, I b) { return std::abs(a - b); }},
  };

  int64_t pick(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
  }

  Sample leaf() {
    const Sym sym = pick(0, 2) == 0 ? pick(-3, 8) : leaves_[pick(0, std::ssize(leaves_) - 1)];
    Sample sample{sym, {}, sym.str()};
    for (const Point& point : points) sample.values.emplace_back(evaluate(sym, point));
    return sample;
  }

  std::mt19937 random_;
  std::vector<Sym> leaves_;
};

TEST(SymFuzz, SimplificationsBoundsAndSubstitutionAgreeWithDirectEvaluation) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    Fuzzer fuzzer(seed);
    const Fuzzer::Sample sample = fuzzer.make(2 + static_cast<int>(seed % 3));
    SCOPED_TRACE(fmt::format("seed {}: {} became {}", seed, sample.text, sample.sym.str()));
    const Interval bounds = sample.sym.bounds();
    for (size_t i = 0; i < fuzzer.points.size(); ++i) {
      if (!sample.values[i]) continue;
      const Point& point = fuzzer.points[i];
      const int64_t expected = *sample.values[i];
      ASSERT_EQ(evaluate(sample.sym, point), expected) << testing::PrintToString(point);
      ASSERT_LE(bounds.min, expected);
      ASSERT_GE(bounds.max, expected);
      // Half of the atoms, so that what is left has to be simplified again.
      const Sym partial = sample.sym.rewrite([&](const Atom& atom) -> std::optional<Sym> {
        if (i > 1 || (atom.kind == AtomKind::Variable) != (i == 0)) return std::nullopt;
        return point.at(atom.kind == AtomKind::Variable ? variableName(atom.id) : atom.name);
      });
      ASSERT_EQ(evaluate(partial, point), expected) << partial.str();
    }
  }
}

}  // namespace
}  // namespace aotc::ir
