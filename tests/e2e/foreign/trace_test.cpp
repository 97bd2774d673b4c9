#include <ATen/core/dispatch/Dispatcher.h>
#include <aotc/torch.h>
#include <aotc/trace.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cstdlib>

namespace aotc {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

CompiledArtifact compile(const Trace& traced, const std::string& flags = "") {
  const std::string stem = ::testing::TempDir() + "aotc-trace-" + std::to_string(getpid());
  traced.save(stem + ".pt2");
  const std::string command = AOTC_COMPILER " export -q --target native " + stem + ".pt2 " + flags;
  EXPECT_EQ(std::system(command.c_str()), 0);
  CompiledArtifact model = CompiledArtifact::load(stem + ".so");
  for (const char* extension : {".pt2", ".so"}) std::filesystem::remove(stem + extension);
  return model;
}

::testing::AssertionResult isClose(const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.sizes() == expected.sizes() && actual.allclose(expected, 1e-5, 1e-5)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << c10::str(actual, "\nis not\n", expected);
}

struct NetImpl : torch::nn::Module {
  std::tuple<at::Tensor, at::Tensor> forward(const at::Tensor& image, const at::Tensor& shift) {
    at::Tensor features = norm(conv(image)).relu_();
    features.slice(1, 0, 2).add_(shift);
    calls += 1;
    return {head(features.mean({2, 3})).softmax(1) * calls, features.permute({0, 2, 3, 1})};
  }

  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(3, 8, 3));
  torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 5));
  at::Tensor calls = register_buffer("calls", at::ones({}));
};
TORCH_MODULE(Net);

TEST(Trace, CompilesAModuleWithItsWeightsAndState) {
  Net net;
  net->forward(at::randn({4, 3, 9, 9}), at::ones({1}));
  net->eval();
  const at::Tensor before = net->calls.clone();
  const CompiledArtifact model = compile(trace(net, {at::randn({2, 3, 9, 9}), at::ones({1})}));
  net->calls.copy_(before);

  EXPECT_THAT(model.metadata(), AllOf(HasSubstr("norm.running_var"), HasSubstr("trace_test.cpp:")));
  for (int call = 0; call < 2; ++call) {
    const std::vector<at::Tensor> inputs = {at::randn({2, 3, 9, 9}), at::randn({1})};
    const std::vector<at::Tensor> ours = run(model, inputs);
    const auto [scores, features] = net->forward(inputs[0], inputs[1]);
    EXPECT_TRUE(isClose(ours.at(0), scores));
    EXPECT_TRUE(isClose(ours.at(1), features));
    EXPECT_EQ(ours.at(1).strides(), features.strides());
  }
}

TEST(Trace, MakesEachValueThatIsReadACheck) {
  const auto function = [](const at::Tensor& x) {
    const auto most = x.max().item<double>();
    return x.equal(x.abs()) ? x.masked_select(x > 1) * most : x;
  };
  const CompiledArtifact model = compile(trace(function, {at::tensor({1.F, 2.F, 3.F})}));

  const at::Tensor other = at::tensor({3.F, 0.F, 2.5F});
  EXPECT_TRUE(isClose(run(model, {other})[0], function(other)));
  const auto failureOf = [&](at::ArrayRef<float> x) {
    return [&model, x = at::tensor(x)] { run(model, {x}); };
  };
  EXPECT_THAT(failureOf({1, 2, 4}), ThrowsMessage<Error>(HasSubstr("x.max().item<double>()")));
  EXPECT_THAT(failureOf({-1, 2, 3}), ThrowsMessage<Error>(HasSubstr("x.equal(x.abs())")));
  EXPECT_THAT(failureOf({2, 2, 3}), ThrowsMessage<Error>(HasSubstr("a size is 3")));
}

TEST(Trace, IsNotSavedOverADirectory) {
  const std::filesystem::path folder =
      ::testing::TempDir() + "aotc-folder-" + std::to_string(getpid());
  std::filesystem::create_directories(folder / "inner");
  const Trace traced = trace([](const at::Tensor& x) { return x + 1; }, {at::ones({2})});
  EXPECT_THAT([&] { traced.save(folder); }, ThrowsMessage<std::exception>(HasSubstr("directory")));
  EXPECT_THAT([&] { traced.save(folder / "absent" / "x.pt2"); },
              ThrowsMessage<std::exception>(HasSubstr("x.pt2")));
  EXPECT_EQ(std::filesystem::remove_all(folder), 2);
}

TEST(Trace, RefusesReadsThroughAPointer) {
  at::Tensor kept;
  const auto function = [&](const at::Tensor& x) {
    kept = x + 1;
    return x * *kept.data_ptr<float>();
  };
  EXPECT_THAT([&] { trace(function, {at::ones({2})}); },
              ThrowsMessage<c10::Error>(HasSubstr("read values with item()")));
  EXPECT_EQ(*kept.data_ptr<float>(), 2);
}

TEST(Trace, KeepsNoTensorAlive) {
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> intermediate;
  at::Tensor weight = at::randn({3});
  const at::Tensor copy = weight.clone();
  const auto weak = weight.storage().getWeakStorageImpl();
  const Trace traced = trace(
      [&](const at::Tensor& x) {
        at::Tensor y = x * weight;
        intermediate = y.storage().getWeakStorageImpl();
        y = y.sin();
        EXPECT_TRUE(intermediate->expired());
        return y;
      },
      {at::ones({3})});
  weight.reset();
  EXPECT_TRUE(weak.expired());
  EXPECT_TRUE(isClose(run(compile(traced), {at::ones({3})})[0], copy.sin()));
}

TEST(Trace, FollowsAliasesAndStartsLocalTensorsAfresh) {
  const auto function = [](const at::Tensor& x) {
    const at::Tensor total = at::tensor({1.F, 2.F, 3.F});
    total.add_(x.select(1, 0));
    const at::Tensor buffer = at::empty({3});
    buffer.copy_(total).variable_data().slice(0, 1).mul_(2);
    x.t().select(0, 1).copy_(buffer);
    return buffer + x.as_strided({3}, {1});
  };
  const at::Tensor example = at::randn({2, 3}).t();
  const at::Tensor untouched = example.clone();
  const CompiledArtifact model = compile(trace(function, {example}));
  EXPECT_TRUE(isClose(example, untouched));

  for (int call = 0; call < 2; ++call) {
    const at::Tensor ours = at::randn({2, 3}).t();
    const at::Tensor eagers = ours.clone();
    const int64_t version = ours._version();
    EXPECT_TRUE(isClose(run(model, {ours})[0], function(eagers)));
    EXPECT_TRUE(isClose(ours, eagers));
    EXPECT_GT(ours._version(), version);
  }
}

TEST(Trace, RecordsCustomOperatorsForTheLoaderToCall) {
  ASSERT_NE(dlopen(AOTC_TEST_OPERATORS, RTLD_NOW), nullptr);
  const auto scale = c10::Dispatcher::singleton().findSchemaOrThrow("sample::scale_", "");
  const auto function = [&](const at::Tensor& x) {
    torch::jit::Stack stack = {x.select(0, 1), 5.0};
    scale.callBoxed(stack);
    return x + 1;
  };
  const CompiledArtifact model =
      compile(trace(function, {at::ones({2, 2})}), "--op-library " AOTC_TEST_OPERATORS);
  EXPECT_TRUE(
      isClose(run(model, {at::ones({2, 2})})[0], at::tensor({2.F, 2.F, 6.F, 6.F}).view({2, 2})));
}

}  // namespace
}  // namespace aotc
