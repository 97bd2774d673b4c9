#include "tests/loader/fixture.h"

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "loader/cpu/host.h"
#include "loader/format/abi.h"

namespace aotc::test {
namespace {

constexpr int64_t kMaxRows = 1 << 20;

/// A size is a number, or a symbol from 0 to kMaxRows.
format::Port& describe(format::Port* port, const char* name, format::DType dtype,
                       std::initializer_list<std::string> shape) {
  port->set_name(name);
  port->set_dtype(dtype);
  for (const std::string& size : shape) {
    const bool isSymbol = size[0] == 's';
    port->add_order(port->shape_size());
    format::Dimension& dimension = *port->add_shape();
    dimension.set_min(isSymbol ? 0 : std::stoi(size));
    dimension.set_max(isSymbol ? kMaxRows : std::stoi(size));
    dimension.set_example(isSymbol ? 2 : std::stoi(size));
    if (isSymbol) dimension.set_expression(size);
  }
  return *port;
}

format::Entry& addEntry(format::Metadata& metadata, const char* name, Function function) {
  metadata.set_abi_version(AOTC_ABI_VERSION);
  metadata.set_compiler_version("9.9.9");
  metadata.set_device("cpu");
  format::Entry& entry = *metadata.add_entries();
  entry.set_name(name);
  format::Variant& variant = *entry.add_variants();
  variant.set_target(std::string(loader::hostTarget()));
  variant.set_function(function);
  format::Site& guard = *entry.add_sites();
  guard.set_message("there may not be {0} rows");
  guard.set_is_guard(true);
  format::Site& check = *entry.add_sites();
  check.set_message("index {0} is out of range for size {1}");
  check.set_source("model.py:41: y = table[ids]");
  return entry;
}

}  // namespace

Recipe Recipe::stateless() {
  using enum format::DType;
  Recipe recipe;
  format::Entry& affine = addEntry(recipe.metadata, "forward", kAffine);
  describe(affine.add_inputs(), "x", FLOAT32, {"s0", "4"});
  describe(affine.add_inputs(), "extra.bias", FLOAT32, {"s0"});
  describe(affine.add_outputs(), "y", FLOAT32, {"s0", "4"});
  format::Leaf& baked = *affine.add_input_leaves();
  baked.set_name("mode");
  baked.set_constant("\"fast\"");

  format::Entry& lookup = addEntry(recipe.metadata, "lookup", kLookup);
  describe(lookup.add_inputs(), "ids", INT64, {"s0"});
  describe(lookup.add_outputs(), "values", FLOAT32, {"s0"});

  format::Entry& add = addEntry(recipe.metadata, "add_", kAddInPlace);
  describe(add.add_inputs(), "target", FLOAT32, {"s0", "s1"}).set_written(true);
  describe(add.add_inputs(), "source", FLOAT32, {"s0", "s1"});

  format::Entry& columns = addEntry(recipe.metadata, "columns", kColumns);
  describe(columns.add_inputs(), "x", FLOAT32, {"s0", "s1"}).mutable_order()->SwapElements(0, 1);
  describe(columns.add_outputs(), "flat", FLOAT32, {"s0*s1"});
  describe(columns.add_outputs(), "same", FLOAT32, {"s0", "s1"})
      .mutable_order()
      ->SwapElements(0, 1);

  describe(addEntry(recipe.metadata, "seed", kSeed).add_outputs(), "output_0", UINT64, {});

  format::Entry& allocate = addEntry(recipe.metadata, "allocate", kAllocate);
  describe(allocate.add_inputs(), "bytes", INT64, {}).set_kind(format::Port::SCALAR);
  describe(allocate.add_outputs(), "output_0", INT64, {});
  return recipe;
}

Recipe Recipe::stateful() {
  Recipe recipe;
  describe(addEntry(recipe.metadata, "forward", kAccumulate).add_inputs(), "x", format::FLOAT32,
           {"s0"});
  format::State& total = *recipe.metadata.add_state();
  total.set_name("total");
  total.set_dtype(format::FLOAT32);
  total.add_shape(1);
  total.set_weights_offset(4 * sizeof(float));
  return recipe;
}

Recipe Recipe::withParameters(bool external) const {
  Recipe recipe = *this;
  format::Weights& block = *recipe.metadata.mutable_weights();
  block.set_bytes(8 * sizeof(float));
  block.set_fixed_bytes(sizeof(float));
  block.set_external(external);
  if (external) recipe.weights.resize(1);
  const auto add = [&](const char* name, const Shape& shape, const Shape& strides) -> auto& {
    format::Parameter& parameter = *block.add_parameters();
    parameter.add_names(name);
    parameter.set_dtype(format::FLOAT32);
    parameter.mutable_shape()->Add(shape.begin(), shape.end());
    parameter.mutable_strides()->Add(strides.begin(), strides.end());
    return parameter;
  };
  format::Parameter& table = add("table", {3, 1}, {1, 3});
  table.add_names("tied");
  table.add_offsets(sizeof(float));
  add("scale", {4}, {1});
  add("spare", {}, {});
  format::Preparation& preparation = *block.add_preparations();
  preparation.add_inputs(1);
  preparation.add_outputs(4 * sizeof(float));
  preparation.add_sites()->set_message("scale {0} is negative");
  *preparation.add_variants() = metadata.entries(0).variants(0);
  preparation.mutable_variants(0)->set_function(kPrepare);
  return recipe;
}

void Recipe::write(const fs::path& path, container::Format format) const {
  const std::string code = modelCode();
  const support::Bytes block = std::as_bytes(std::span(weights));
  format::Metadata described = metadata;
  if (!described.has_weights()) {
    described.mutable_weights()->set_bytes(block.size());
    described.mutable_weights()->set_fixed_bytes(block.size());
  }
  container::write(path, {support::bytesOf(code), &described, {block}, compress}, format);
}

ArtifactTest::ArtifactTest() {
  std::string pattern = fs::temp_directory_path() / "aotc-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) support::throwErrno("make a directory");
  directory = pattern;
  path = directory / "model.so";
}

CompiledArtifact ArtifactTest::load(const Recipe& recipe, const LoadOptions& options) {
  recipe.write(path);
  return CompiledArtifact::load(path, options);
}

std::string modelCode() { return readFile(AOTC_TEST_MODEL); }

std::string readFile(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void writeFile(const fs::path& path, const std::string& bytes) {
  fs::remove(path);  // Truncating it instead would make ext4 flush it.
  std::ofstream(path, std::ios::binary) << bytes;
}

Floats floatsOf(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.numel()};
}

Tensor runOnOnes(const Session& model, int64_t rows) {
  const Floats ones(rows * 4, 1);
  const Floats zeros(rows);
  return model.run({Tensor::view(ones.data(), {rows, 4}), Tensor::view(zeros.data(), {rows})})[0];
}

void expectError(aotc_code code, const std::string& text, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error; expected: " << text;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(text));
  }
}

int inChild(const std::function<int()>& action) {
  const pid_t child = fork();
  if (child == 0) _exit([&]() noexcept { return action(); }());
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace aotc::test
