// Loads a compiled model, runs it on made-up inputs of the sizes it was exported with, and prints
// the start of each output. It needs libaotc and nothing else:
//
//   c++ -std=c++17 run_model.cpp $(aotc config --cflags --libs) -o run_model
#include <aotc/artifact.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <memory>
#include <vector>

namespace {

/// Owns the memory behind the views that it makes.
class Inputs {
 public:
  /// Floats rise from -1 to 1. Integers and bools are 1, which suits both ids and masks.
  aotc::Tensor make(const aotc::Port& port) {
    switch (port.dtype) {
      case aotc::DType::Float32: return fill<float>(port.exampleShape);
      case aotc::DType::Float64: return fill<double>(port.exampleShape);
      case aotc::DType::Int32: return fill<int32_t>(port.exampleShape);
      case aotc::DType::Int64: return fill<int64_t>(port.exampleShape);
      case aotc::DType::Bool: return fill<bool>(port.exampleShape);
      default:
        throw aotc::Error(AOTC_BAD_INPUT, "this sample makes no inputs of " + name(port.dtype));
    }
  }

 private:
  template <typename T>
  aotc::Tensor fill(const aotc::Shape& shape) {
    int64_t count = 1;
    for (const int64_t size : shape) count *= size;
    const std::shared_ptr<T[]> data = std::make_unique<T[]>(count);
    for (int64_t i = 0; i < count; ++i) {
      data[i] = static_cast<T>(std::is_floating_point_v<T> ? 2.0 * i / count - 1 : 1);
    }
    storage_.push_back(data);
    return aotc::Tensor::view(data.get(), shape);
  }

  std::vector<std::shared_ptr<void>> storage_;
};

void print(const std::string& label, const aotc::Tensor& tensor) {
  std::cout << label << ": " << name(tensor.dtype()) << '[';
  for (size_t d = 0; d < tensor.shape().size(); ++d) {
    std::cout << (d == 0 ? "" : ", ") << tensor.shape()[d];
  }
  std::cout << ']';
  if (tensor.dtype() == aotc::DType::Float32 && tensor.contiguous()) {
    const float* values = tensor.data<float>();
    for (int64_t i = 0; i < std::min<int64_t>(tensor.numel(), 8); ++i) {
      std::cout << (i == 0 ? " = " : " ") << values[i];
    }
    if (tensor.numel() > 8) std::cout << " ...";
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_model MODEL.so\n";
    return 2;
  }
  try {
    const auto model = aotc::CompiledArtifact::load(argv[1]);

    Inputs storage;
    std::vector<aotc::Tensor> inputs;
    for (const aotc::Port& port : model.inputs()) {
      inputs.push_back(storage.make(port));
      print("input " + port.name, inputs.back());
    }

    const aotc::Outputs outputs = model.run(inputs);
    for (const aotc::Port& port : model.outputs()) print("output " + port.name, outputs[port.name]);
  } catch (const aotc::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
