// What the C++ wrapper hides: null pointers, structs of other sizes, and the match with DLPack.
#include <dlpack/dlpack.h>

#include "tests/loader/fixture.h"

namespace aotc::test {
namespace {

static_assert(sizeof(aotc_tensor) == sizeof(DLTensor) &&
              offsetof(aotc_tensor, device) == offsetof(DLTensor, device) &&
              offsetof(aotc_tensor, ndim) == offsetof(DLTensor, ndim) &&
              offsetof(aotc_tensor, dtype) == offsetof(DLTensor, dtype) &&
              offsetof(aotc_tensor, shape) == offsetof(DLTensor, shape) &&
              offsetof(aotc_tensor, strides) == offsetof(DLTensor, strides) &&
              offsetof(aotc_tensor, byte_offset) == offsetof(DLTensor, byte_offset));
static_assert(+AOTC_CPU == +kDLCPU && +AOTC_INT == +kDLInt && +AOTC_UINT == +kDLUInt &&
              +AOTC_FLOAT == +kDLFloat && +AOTC_BFLOAT == +kDLBfloat);

class CApi : public ArtifactTest {
 protected:
  CApi() {
    Recipe::stateless().write(path);
    detail::check(aotc_model_load(path.c_str(), nullptr, &model));
  }
  ~CApi() override { aotc_model_free(model); }

  static void expectReturned(aotc_code code, const std::string& text, aotc_error* error) {
    expectError(code, text, [error] { detail::check(error); });
  }

  aotc_model* model = nullptr;
};

TEST_F(CApi, TakesADLTensorWithAnOffsetAndNoStrides) {
  Floats data = {-1, 0, 1, 2, 3, 4, 5};
  Shape shape = {2, 3};
  DLTensor tensor{data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 4};
  const aotc_run_options options{sizeof(options), "columns"};
  std::array<aotc_buffer*, 2> outputs{};
  const auto run = [&] {
    const aotc_argument input{"x", std::bit_cast<aotc_tensor>(tensor)};
    return aotc_model_run(model, &input, 1, &options, outputs.data(), outputs.size());
  };
  detail::check(run());
  EXPECT_THAT(floatsOf(Tensor::adopt(outputs[0])), testing::ElementsAre(0, 3, 1, 4, 2, 5));
  aotc_buffer_free(outputs[1]);

  tensor.device.device_type = kDLCUDA;
  expectReturned(AOTC_BAD_INPUT, "not on the CPU", run());
  EXPECT_THAT(outputs, testing::Each(nullptr));
}

TEST_F(CApi, RefusesNullPointersAndWrongCounts) {
  aotc_model* other = model;
  expectReturned(AOTC_BAD_INPUT, "`path`", aotc_model_load(nullptr, nullptr, &other));
  EXPECT_EQ(other, nullptr);
  aotc_buffer* output = nullptr;
  expectReturned(AOTC_BAD_INPUT, "`inputs`",
                 aotc_model_run(model, nullptr, 2, nullptr, &output, 1));
  expectReturned(AOTC_BAD_INPUT, "room for 0 outputs",
                 aotc_model_run(model, nullptr, 0, nullptr, nullptr, 0));
  expectReturned(AOTC_BAD_INPUT, "`session`", aotc_session_reset(nullptr));
  EXPECT_EQ(aotc_model_entry(model, 100), nullptr);
}

TEST_F(CApi, ReadsOptionsFromOlderAndNewerHeaders) {
  struct {
    aotc_run_options known;
    uint64_t future;
  } options{};
  const uint64_t seed = 7;
  options.known = {sizeof(options), "seed", nullptr, 0, &seed};
  const auto run = [&] {
    aotc_buffer* output = nullptr;
    detail::check(aotc_model_run(model, nullptr, 0, &options.known, &output, 1));
    return *Tensor::adopt(output).data<uint64_t>();
  };
  EXPECT_EQ(run(), seed);
  options.future = 1;
  expectError(AOTC_INCOMPATIBLE, "an option is set", run);
  options.known.struct_bytes = offsetof(aotc_run_options, seed);
  EXPECT_NE(run(), seed);
  options.known.struct_bytes = 0;
  expectError(AOTC_BAD_INPUT, "struct_bytes", run);
}

TEST_F(CApi, FillsNoMoreInfoThanTheCallerHasRoomFor) {
  aotc_model_info info{.struct_bytes = offsetof(aotc_model_info, weight_bytes), .weight_bytes = 1};
  aotc_model_get_info(model, &info);
  EXPECT_EQ(std::string_view(info.content_id).size(), 32U);
  EXPECT_EQ(info.weight_bytes, 1U);
}

}  // namespace
}  // namespace aotc::test
