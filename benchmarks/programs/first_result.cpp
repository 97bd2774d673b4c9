// first_result ARTIFACT [SIZE...]: makes one call on inputs of that shape, filled with ones. Prints
// the monotonic clock at that moment, in nanoseconds, and the first element of the result.
#include <aotc/artifact.h>

#include <chrono>
#include <cstdio>

template <typename T>
aotc::Tensor ones(const aotc::Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return aotc::Tensor::share(std::make_shared<T[]>(count, 1), shape);
}

int main(int argc, char** argv) {
  aotc::Shape shape;
  for (int i = 2; i < argc; ++i) shape.push_back(std::stoll(argv[i]));
  const auto model = aotc::CompiledArtifact::load(argv[1]);
  std::vector<aotc::Tensor> inputs;
  for (const aotc::Port& port : model.inputs()) {
    inputs.push_back(port.dtype == aotc::DType::Int64 ? ones<int64_t>(shape) : ones<float>(shape));
  }
  const float first = *model.run(inputs)[0].data<float>();
  std::printf("%ld %.9g\n", std::chrono::steady_clock::now().time_since_epoch().count(), first);
}
