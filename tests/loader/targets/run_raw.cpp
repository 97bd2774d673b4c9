// Runs an artifact where neither Python nor the compiler does: under an emulator.
//
//   run_raw ARTIFACT CHECKPOINT SAVED < inputs > outputs
//
// Loads the checkpoint, saves the result unpacked, and makes one call at the example's sizes.
// Tensors are bare and row-major. The chosen target goes to standard error.
#include <aotc/artifact.h>

#include <iostream>

namespace {

aotc::Tensor allocate(const aotc::Port& port) {
  int64_t count = 1;
  for (const int64_t size : port.exampleShape) count *= size;
  return aotc::Tensor::share(std::make_shared<uint64_t[]>(count), port.dtype, port.exampleShape);
}

std::streamsize bytesOf(const aotc::Tensor& tensor) {
  return tensor.numel() * tensor.raw().dtype.bits / 8;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  try {
    const auto model = aotc::CompiledArtifact::load(argv[1], {.threads = 2, .weights = argv[2]});
    model.save(argv[3], aotc::Format::Unpacked);
    std::vector<aotc::Tensor> inputs;
    for (const aotc::Port& port : model.inputs()) {
      const aotc::Tensor& input = inputs.emplace_back(allocate(port));
      std::cin.read(static_cast<char*>(input.bytes()), bytesOf(input));
    }
    aotc::RunOptions options;
    for (const aotc::Port& port : model.outputs()) options.outputs.emplace_back(allocate(port));
    for (const aotc::Tensor& output : model.run(inputs, options)) {
      std::cout.write(static_cast<const char*>(output.bytes()), bytesOf(output));
    }
    std::cerr << "ran on " << model.info().target << '\n';
  } catch (const aotc::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
