// cuBLASLt and cuDNN, against plain loops.
#include <unistd.h>

#include <cmath>
#include <cstdlib>

#include "loader/cuda/choices.h"
#include "loader/cuda/epilogue.h"
#include "loader/format/abi_cuda.h"
#include "support/error.h"
#include "tests/loader/cuda/cuda_fixture.h"

namespace aotc::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using CudaVendors = CudaTest;

/// Small integers, whose sums are exact in any order.
Floats pattern(int64_t count, int salt) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((i * i + salt * i) % 7 - 3);
  return values;
}

/// The operands of a product, on both sides.
struct Product {
  Product(int64_t lhsCount, int64_t rhsCount, int64_t resultCount, int64_t width, bool hasBias,
          bool hasAddend, size_t offset)
      : lhs(pattern(lhsCount, 1)),
        rhs(pattern(rhsCount, 2)),
        expected(hasAddend ? pattern(resultCount, 3) : Floats(resultCount)) {
    const auto upload = [&](const Floats& values) {
      return tensors.emplace_back(onGpu(values, {std::ssize(values)}, {}, offset)).bytes();
    };
    const Floats bias = pattern(width, 4);
    record = {format::FLOAT32,
              format::FLOAT32,
              0,
              upload(Floats(resultCount, NAN)),
              upload(lhs),
              upload(rhs),
              hasBias ? upload(bias) : nullptr,
              hasAddend ? upload(expected) : nullptr};
    for (int64_t i = 0; hasBias && i < resultCount; ++i) expected[i] += bias[i % width];
  }

  /// Says whether a library did it, and if so checks the result.
  bool run(const Session& model, const char* entry, const void* whole) const {
    overwrite(tensors[0], Floats(expected.size(), NAN));
    const Outputs out = model.run(entry, {Tensor::scalar(reinterpret_cast<int64_t>(whole))});
    if (*out[0].data<int64_t>() == 0) return false;
    EXPECT_THAT(contentsOf(tensors[0]),
                testing::Pointwise(testing::NanSensitiveFloatEq(), expected));
    return true;
  }

  Floats lhs, rhs, expected;
  /// The result is first.
  std::vector<Tensor> tensors;
  aotc_abi_product record;
};

struct Matmul : Product {
  explicit Matmul(const aotc_abi_matmul& m = {{}, 1, 3, 5, 4, {0, 4, 1}, {0, 1, 4}},
                  bool hasBias = true, bool hasAddend = true, size_t offset = 0)
      : Product(span(m.lhs_strides, m.batch, m.rows, m.depth),
                span(m.rhs_strides, m.batch, m.depth, m.columns), m.batch * m.rows * m.columns,
                m.columns, hasBias, hasAddend, offset),
        whole(m) {
    whole.product = record;
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t batch = i / m.columns / m.rows;
      for (int64_t k = 0; k < m.depth; ++k) {
        expected[i] += lhs[at(m.lhs_strides, batch, i / m.columns % m.rows, k)] *
                       rhs[at(m.rhs_strides, batch, k, i % m.columns)];
      }
    }
  }

  static int64_t at(const int64_t* s, int64_t a, int64_t b, int64_t c) {
    return a * s[0] + b * s[1] + c * s[2];
  }
  static int64_t span(const int64_t* s, int64_t a, int64_t b, int64_t c) {
    return at(s, a - 1, b - 1, c - 1) + 1;
  }
  bool run(const Session& model) const { return Product::run(model, "matmul", &whole); }

  aotc_abi_matmul whole;
};

constexpr aotc_abi_convolution kPlain = {
    {}, 1, 2, 4, 4, 1, {1, 5, 4}, {1, 3, 2}, {1, 5, 3}, {1, 1, 1}, {0, 1, 0}, {1, 1, 1}};

struct Convolution : Product {
  explicit Convolution(const aotc_abi_convolution& c = kPlain, bool hasBias = true,
                       bool hasAddend = true, size_t offset = 0)
      : Product(c.batch * volume(c.image) * c.inputs,
                c.outputs * volume(c.window) * c.inputs / c.groups,
                c.batch * volume(c.places) * c.outputs, c.outputs, hasBias, hasAddend, offset),
        whole(c) {
    whole.product = record;
    lhs.back() = NAN;
    overwrite(tensors[1], lhs);
    const int64_t width = c.inputs / c.groups;
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t output = i % c.outputs;
      for (int64_t tap = 0; tap < volume(c.window); ++tap) {
        int64_t pixel = i / c.outputs / volume(c.places);
        bool isInside = true;
        for (int d = 0; d < 3; ++d) {
          const int64_t x = digit(i / c.outputs, c.places, d) * c.stride[d] - c.padding[d] +
                            digit(tap, c.window, d) * c.dilation[d];
          isInside = isInside && x >= 0 && x < c.image[d];
          pixel = pixel * c.image[d] + x;
        }
        for (int64_t k = 0; isInside && k < width; ++k) {
          expected[i] += lhs[pixel * c.inputs + output / (c.outputs / c.groups) * width + k] *
                         rhs[(output * volume(c.window) + tap) * width + k];
        }
      }
      if (c.relu != 0 && expected[i] < 0) expected[i] = 0;
    }
  }

  static int64_t volume(const int64_t* sizes) { return sizes[0] * sizes[1] * sizes[2]; }
  static int64_t digit(int64_t index, const int64_t* sizes, int d) {
    for (int inner = 2; inner > d; --inner) index /= sizes[inner];
    return index % sizes[d];
  }
  bool run(const Session& model) const { return Product::run(model, "convolve", &whole); }

  aotc_abi_convolution whole;
};

TEST_F(CudaVendors, MatmulTakesEveryLayoutAndEpilogue) {
  const auto model = load();
  for (const aotc_abi_matmul& shape :
       std::vector<aotc_abi_matmul>{{{}, 1, 3, 5, 4, {-9, 4, 1}, {7, 5, 1}},
                                    {{}, 1, 3, 5, 4, {0, 1, 3}, {0, 1, 4}},
                                    {{}, 2, 3, 5, 4, {21, 6, 1}, {0, 1, 9}},
                                    {{}, 3, 8, 8, 8, {8, 24, 1}, {64, 8, 1}},
                                    {{}, 1, 1, 5, 4, {0, 0, 1}, {0, 5, 1}},
                                    {{}, 1, 1, 5, 4, {0, 1, 3}, {0, 5, 1}},
                                    {{}, 2, 3, 1, 4, {12, 4, 1}, {4, 1, 1}},
                                    {{}, 1, 3, 5, 1, {0, 1, 77}, {0, 0, 1}},
                                    {{}, 1, 1, 1, 1, {0, 0, 1}, {0, 1, 0}}}) {
    for (int variant = 0; variant < 8; ++variant) {
      const Matmul matmul(shape, (variant & 1) != 0, (variant & 2) != 0, variant & 4);
      EXPECT_TRUE(matmul.run(model)) << shape.rows << "x" << shape.columns << ", " << variant;
    }
  }
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(CudaVendors, ConvolutionTakesEveryRankAndEpilogueFusedOrNot) {
  for (const int declines : {0, 3}) {
    emulated_cuda_set("cudnn_declines", declines);
    const auto model = load();
    for (aotc_abi_convolution shape : std::vector<aotc_abi_convolution>{
             kPlain,
             {{}, 0, 1, 4, 6, 2, {1, 1, 9}, {1, 1, 3}, {1, 1, 5}, {1, 1, 2}, {0, 0, 2}, {1, 1, 2}},
             {{},
              0,
              1,
              2,
              3,
              1,
              {3, 3, 4},
              {2, 1, 3},
              {4, 2, 2},
              {1, 2, 1},
              {1, 0, 0},
              {1, 1, 1}}}) {
      for (int variant = 0; variant < 8; ++variant) {
        shape.relu = variant & 4;
        EXPECT_TRUE(Convolution(shape, (variant & 1) != 0, (variant & 2) != 0).run(model))
            << shape.outputs << ", " << variant;
      }
    }
  }
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(CudaVendors, WhatALibraryCannotExpressIsReportedOrOnRequestAnError) {
  const Matmul overlapping({{}, 1, 3, 5, 4, {0, 2, 1}, {0, 5, 1}});
  aotc_abi_convolution lopsided = kPlain;
  lopsided.places[2] = 4;
  const Convolution misaligned(kPlain, true, true, 4);

  const auto model = load();
  EXPECT_FALSE(overlapping.run(model));
  EXPECT_FALSE(Matmul({{}, 1, 3, 5, 4, {0, 4, 1}, {0, 0, 1}}).run(model));
  EXPECT_FALSE(Convolution(lopsided).run(model));
  EXPECT_FALSE(misaligned.run(model));
  EXPECT_TRUE(Convolution().run(model));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("rows of an operand overlap"),
                                    HasSubstr("slower than cuDNN: its padding is uneven")));
  EXPECT_THAT(model.info().products,
              ElementsAre(FieldsAre("matmul", "", "", "", "cuBLASLt", 0, 2, HasSubstr("overlap")),
                          FieldsAre("convolve", "", "", "", "cuDNN", 1, 2, HasSubstr("aligned"))));

  const auto strict = load(forCuda(), {.vendorLibraries = VendorLibraries::Required});
  for (int call = 0; call < 2; ++call) {
    expectError(AOTC_DEVICE, "cuBLASLt is required, but", [&] { overlapping.run(strict); });
    expectError(AOTC_DEVICE, "not aligned to 16 bytes", [&] { misaligned.run(strict); });
    EXPECT_TRUE(Convolution().run(strict));
  }
}

TEST_F(CudaVendors, ABiasMayBeLessAlignedThanTheResult) {
  Matmul matmul;
  const Tensor bias = onGpu(pattern(5, 4), {5}, {}, 4);
  matmul.whole.product.bias = bias.bytes();
  EXPECT_TRUE(matmul.run(load()));
}

TEST_F(CudaVendors, TrimmingIdleMemoryDestroysNoHandle) {
  const auto model = load(forCuda(), {.graphs = 0});
  const Stream first, second;
  const Convolution convolution;
  const Tensor record = Tensor::scalar(reinterpret_cast<int64_t>(&convolution.whole));
  for (const Stream* stream : {&first, &second}) {
    emulated_cuda_set("polls", 1000);
    model.run({record}, {.entry = "convolve", .stream = stream->get()});
  }
  first.wait();
  second.wait();
  emulated_cuda_set("polls", 1);
  ASSERT_EQ(emulated_cuda_get("live_handles"), 2);
  const uint64_t scratch = model.info().scratchBytes;
  for (int call = 0; call < 9000; ++call) model.run({}, {.entry = "seed"});
  EXPECT_LT(model.info().scratchBytes, scratch);
  EXPECT_EQ(emulated_cuda_get("live_handles"), 2);
}

TEST_F(CudaVendors, APlanIsChosenOnceAndServesOtherAddressesThroughGraphs) {
  const auto model = load();
  const std::vector<Matmul> matmuls(3);
  const std::vector<Convolution> convolutions(3);
  const auto runAll = [&] {
    for (const int i : {0, 0, 0, 1, 1, 2, 0, 1}) {
      EXPECT_TRUE(matmuls[i].run(model));
      EXPECT_TRUE(convolutions[i].run(model));
    }
  };
  EXPECT_EQ(growthOf("heuristic_queries", runAll), 2);
  EXPECT_GE(model.info().graphLaunches, 8);
  EXPECT_EQ(
      growthOf("heuristic_queries", [&] { Matmul(matmuls[0].whole, true, true, 4).run(model); }),
      1);
}

TEST_F(CudaVendors, OtherStreamsTakeOverWhatAWarmUpChose) {
  emulated_cuda_set("fastest_algorithm", 1);
  const auto model = load();
  const Stream first, second;
  const Matmul matmul;
  const auto algorithmOn = [&](const Stream& stream, bool warm) {
    model.run({Tensor::scalar(reinterpret_cast<int64_t>(&matmul.whole))},
              {.entry = "matmul", .stream = stream.get(), .warm = warm});
    stream.wait();
    return emulated_cuda_get("last_algorithm");
  };
  const auto inputs = rowsOf(1);
  // Each stream so has a lane of its own.
  for (const Stream* stream : {&first, &second}) {
    model.run(inputs, {.stream = stream->get(), .warm = true}).wait();
  }
  for (int call = 0; call < 3; ++call) EXPECT_EQ(algorithmOn(first, false), 0);
  EXPECT_EQ(algorithmOn(second, true), 1);
  EXPECT_EQ(algorithmOn(first, false), 1);
  EXPECT_EQ(emulated_cuda_get("live_handles"), 2);
}

TEST_F(CudaVendors, TheLoadersOwnEpiloguesAssemble) {
  const std::string source = directory / "epilogue.ptx";
  for (const int dtype : {format::FLOAT16, format::BFLOAT16, format::FLOAT32, format::FLOAT64}) {
    writeFile(source, loader::cuda::Epilogue::ptxFor(dtype));
    const auto assemble = [&] {
      return execl(AOTC_PTXAS, "ptxas", "-arch=sm_80", source.c_str(), "-o",
                   (source + ".cubin").c_str(), nullptr);
    };
    EXPECT_EQ(inChild(assemble), 0) << dtype;
  }
}

TEST(CudaChoices, MalformedTextIsRefused) {
  using loader::cuda::Choices;
  const std::string good = "cuDNN 1 on a GPU\t1.2\tplain 3\n";
  EXPECT_EQ(Choices(good).text(), good);
  for (const std::string& bad :
       std::vector<std::string>{"a\tb\tc", "a\tb\n", "a\t\tc\n", "a\tb\tc\td\n", "\n", good}) {
    EXPECT_THAT([&] { Choices(good + bad).size(); },
                testing::ThrowsMessage<support::Error>(HasSubstr("line 2 of choices.txt")));
  }
}

TEST_F(CudaVendors, AMissingLibraryIsAWarningOrOnRequestAnError) {
  setenv("AOTC_CUDNN", "", 1);
  const auto model = load();
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cuDNN cannot be used (AOTC_CUDNN is empty)")));
  EXPECT_FALSE(Convolution().run(model));
  EXPECT_TRUE(Matmul().run(model));
  const LoadOptions required{.vendorLibraries = VendorLibraries::Required};
  expectError(AOTC_DEVICE, "cuDNN is required", [&] { load(forCuda(), required); });
  setenv("AOTC_CUBLASLT", AOTC_TEST_MODEL, 1);
  expectError(AOTC_DEVICE, "has no function cublasLt", [&] { load(forCuda(), required); });

  // A model that uses neither does not look for them.
  load(forCuda(Recipe::stateful()), required);
  EXPECT_FALSE(Matmul().run(load(forCuda(), {.vendorLibraries = VendorLibraries::Off})));
  EXPECT_EQ(warnings.size(), 1);
}

TEST_F(CudaVendors, ALibraryThatFailsOrRefusesIsReportedOnce) {
  for (const auto& [declines, text] :
       {std::pair(1, "runs on aotc's own kernel, which"), std::pair(2, "cannot be used")}) {
    emulated_cuda_set("cublaslt_declines", declines);
    emulated_cuda_set("cudnn_declines", declines);
    warnings.clear();
    const auto model = load();
    for (const bool hasBias : {false, true}) {
      EXPECT_FALSE(Matmul(Matmul().whole, hasBias).run(model));
      EXPECT_FALSE(Convolution(kPlain, hasBias).run(model));
    }
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(text), HasSubstr(text)));
  }
  const auto strict = load(forCuda(), {.vendorLibraries = VendorLibraries::Required});
  expectError(AOTC_DEVICE, "cuBLASLt is required", [&] { Matmul().run(strict); });
}

TEST_F(CudaVendors, ACaptureNeedsTheLibraryToHaveStarted) {
  const auto model = load();
  const Stream stream;
  const Convolution convolution;
  const auto call = [&] {
    model.run({Tensor::scalar(reinterpret_cast<int64_t>(&convolution.whole))},
              {.entry = "convolve", .stream = stream.get()});
  };
  stream.capture([&] { expectError(AOTC_BAD_INPUT, "has not been warmed up", call); });
  convolution.run(model);
  const auto graph = stream.capture(call);
  overwrite(convolution.tensors[0], Floats(convolution.expected.size()));
  stream.replay(graph);
  EXPECT_THAT(contentsOf(convolution.tensors[0]),
              testing::Pointwise(testing::NanSensitiveFloatEq(), convolution.expected));
}

}  // namespace
}  // namespace aotc::test
