// As first_result.cpp, through AOTInductor's C++ loader, for a model of ids and a mask.
#include <ATen/ops/ones.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <chrono>
#include <cstdio>

int main(int /*argc*/, char** argv) {
  torch::inductor::AOTIModelPackageLoader model(argv[1]);
  const at::Tensor ones = at::ones({std::stoll(argv[2]), std::stoll(argv[3])}, at::kLong);
  const float first = *model.run({ones, ones.clone()})[0].data_ptr<float>();
  std::printf("%ld %.9g\n", std::chrono::steady_clock::now().time_since_epoch().count(), first);
}
