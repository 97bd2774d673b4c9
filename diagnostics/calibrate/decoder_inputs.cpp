#include "diagnostics/calibrate/decoder_inputs.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "diagnostics/tensor_files/inputs.h"
#include "diagnostics/verify/tensors.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

constexpr const char* kIds = "input_ids";
constexpr const char* kMask = "attention_mask";

template <typename T>
Tensor tensorOf(std::vector<T> elements, Shape shape) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
  return Tensor::share(std::shared_ptr<const T>(owner, owner->data()), std::move(shape));
}

template <typename T>
std::vector<T> countTo(int64_t count) {
  std::vector<T> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

bool isIds(const Argument& given) { return given.name.empty() || given.name == kIds; }

const Port* findInput(const Entry& entry, std::string_view name) {
  const auto found = std::ranges::find(entry.inputs, name, &Port::name);
  return found != entry.inputs.end() ? &*found : nullptr;
}

bool isPaged(const Entry& entry) {
  const Port* table = findInput(entry, "block_table");
  return table != nullptr && table->maxShape.size() == 2 &&
         table->minShape[1] == table->maxShape[1];
}

}  // namespace

int64_t blockSizeIn(std::string_view cacheSizes) {
  const auto sizes = nlohmann::json::parse(cacheSizes, nullptr, false);
  const auto size = sizes.find("block_size");
  return size != sizes.end() && size->is_number_unsigned() ? size->get<int64_t>() : 0;
}

bool isPromptFor(const Sample& sample, const Entry& entry, int64_t blockSize) {
  const auto masks = std::ranges::count(sample.tensors, kMask, &Argument::name);
  return std::ssize(sample.tensors) == masks + 1 && std::ranges::any_of(sample.tensors, isIds) &&
         findInput(entry, kIds) != nullptr &&
         (isPaged(entry) || findInput(entry, "position") != nullptr) && blockSize > 0;
}

std::vector<Sample> sequencesOf(const Sample& prompt) {
  const Tensor ids = verify::copyOf(std::ranges::find_if(prompt.tensors, isIds)->tensor.raw());
  std::optional<Tensor> mask;
  for (const auto& [name, tensor] : prompt.tensors) {
    if (name == kMask) mask = verify::copyOf(tensor.raw());
  }
  const size_t rank = ids.shape().size();
  if (ids.dtype() != DType::Int64 || rank == 0 || rank > 2) {
    throw UserError("input '{}': expected int64[sequences, tokens], got {}{}", kIds,
                    verify::typeOf(ids), adviceOn(ids, DType::Int64, rank));
  }
  if (mask && mask->shape() != ids.shape()) {
    throw UserError("'{}' is {}, but '{}' is {}", kMask, verify::typeOf(*mask), kIds,
                    verify::typeOf(ids));
  }
  const int64_t rows = rank == 1 ? 1 : ids.shape()[0];
  const int64_t width = ids.shape().back();
  std::vector<Sample> sequences;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<int64_t> tokens;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      if (!mask || verify::Numbers(*mask)[i] != 0) tokens.push_back(ids.data<int64_t>()[i]);
    }
    if (tokens.empty()) continue;
    sequences.push_back({rows == 1 ? prompt.origin : fmt::format("{}, row {}", prompt.origin, row),
                         {{kIds, tensorOf(tokens, {1, std::ssize(tokens)})}}});
  }
  if (sequences.empty()) throw UserError("it has no tokens but padding");
  return sequences;
}

std::vector<Argument> decoderInputsFor(const Sample& sequence, const Entry& entry,
                                       int64_t blockSize) {
  const Tensor& ids = sequence.tensors.at(0).tensor;
  if (!isPaged(entry)) return {{kIds, ids}, {"position", tensorOf<int64_t>({0}, {1})}};

  // One request, which takes the cache's blocks in order.
  const int64_t count = ids.numel();
  const int64_t width = findInput(entry, "block_table")->maxShape[1];
  std::vector<int32_t> blocks = countTo<int32_t>((count + blockSize - 1) / blockSize);
  blocks.resize(width);
  const auto length = static_cast<int32_t>(count);
  const int64_t* tokens = ids.data<int64_t>();
  return {{kIds, tensorOf<int64_t>({tokens, tokens + count}, {count})},
          {"positions", tensorOf(countTo<int64_t>(count), {count})},
          {"slot_mapping", tensorOf(countTo<int64_t>(count), {count})},
          {"block_table", tensorOf(std::move(blocks), {1, width})},
          {"seq_lens", tensorOf<int32_t>({length}, {1})},
          {"query_start_loc", tensorOf<int32_t>({0, length}, {2})}};
}

}  // namespace aotc::diagnostics::calibrate
