// Calls a model that takes one float32 tensor, such as samples/mlp.pt2, on values that rise from -1
// to 1, and prints its first output.
#include <aotc/artifact.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: predict MODEL.so\n";
    return 2;
  }
  try {
    const auto model = aotc::CompiledArtifact::load(argv[1]);

    const aotc::Shape shape = model.inputs().at(0).exampleShape;
    size_t count = 1;
    for (const int64_t size : shape) count *= size;
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = 2.0F * i / count - 1;

    const aotc::Outputs outputs = model.run({aotc::Tensor::view(values.data(), shape)});

    // An output is dense, with its dimensions in the order that PyTorch gave them in memory.
    const aotc::Tensor& result = outputs[0];
    std::cout << model.outputs()[0].name << ':';
    for (int64_t i = 0; i < result.numel(); ++i) std::cout << ' ' << result.data<float>()[i];
    std::cout << '\n';
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
