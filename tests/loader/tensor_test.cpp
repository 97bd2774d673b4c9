// Random layouts, checked against a plain list of their elements.
#include "loader/runtime/tensor.h"

#include <numeric>
#include <random>
#include <set>

#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

class Layouts : public testing::Test {
 protected:
  Layouts() { std::iota(memory.begin(), memory.end(), int16_t{0}); }

  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  }

  Tensor randomView() {
    Shape shape(between(0, 4));
    Shape strides(shape.size());
    for (int64_t& size : shape) size = between(0, 20) == 0 ? 0 : between(1, 4);
    for (int64_t& stride : strides) stride = between(-8, 12);
    return Tensor::view(&memory[between(200, 220)], shape, strides);
  }

  /// In row-major order. Each is its own position in `memory`.
  static std::vector<int16_t> elementsOf(const Tensor& tensor) {
    std::vector<int16_t> elements;
    for (int64_t flat = 0; flat < tensor.numel(); ++flat) {
      const int16_t* element = tensor.data<int16_t>();
      int64_t rest = flat;
      for (size_t d = tensor.shape().size(); d-- > 0; rest /= tensor.shape()[d]) {
        element += rest % tensor.shape()[d] * tensor.strides()[d];
      }
      elements.push_back(*element);
    }
    return elements;
  }

  static std::vector<int16_t> copyOf(const Tensor& tensor, support::ThreadPool& pool) {
    std::vector<int16_t> copy(tensor.numel());
    loader::copyTensor(Tensor::view(copy.data(), tensor.shape()).raw(), tensor.raw(), pool);
    return copy;
  }

  std::mt19937 random{1};
  std::vector<int16_t> memory = std::vector<int16_t>(4096);
};

TEST_F(Layouts, AreCopiedAndComparedExactly) {
  support::ThreadPool pool(1);
  for (int round = 0; round < 20'000; ++round) {
    const Tensor a = randomView();
    const Tensor b = randomView();
    const std::vector<int16_t> elements = elementsOf(a);
    const std::set<int16_t> distinct(elements.begin(), elements.end());
    const bool shared =
        std::ranges::any_of(elementsOf(b), [&](int16_t item) { return distinct.contains(item); });
    std::vector<int32_t> rowMajor(a.shape().size());
    std::iota(rowMajor.begin(), rowMajor.end(), 0);

    ASSERT_EQ(copyOf(a, pool), elements) << round;
    ASSERT_EQ(loader::overlapsItself(a.raw()), distinct.size() != elements.size()) << round;
    ASSERT_EQ(loader::overlap(a.raw(), b.raw()), shared) << round;
    ASSERT_EQ(loader::isDense(a.raw(), rowMajor), a.contiguous()) << round;
  }
}

TEST_F(Layouts, AreCopiedInParallelWhenLarge) {
  support::ThreadPool pool(3);
  const Tensor large = Tensor::view(memory.data(), {61, 53, 47}, {1, 3, 70});
  EXPECT_TRUE(copyOf(large, pool) == elementsOf(large));
}

}  // namespace
}  // namespace aotc::test
