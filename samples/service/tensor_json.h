// Tensors as nested JSON arrays.
#pragma once

#include <aotc/artifact.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <vector>

using Json = nlohmann::json;

/// Calls `use` with a zero of the dtype's C++ type.
template <typename Use>
auto withType(aotc::DType dtype, const Use& use) {
  switch (dtype) {
    case aotc::DType::Float32: return use(float{});
    case aotc::DType::Float64: return use(double{});
    case aotc::DType::Int32: return use(int32_t{});
    case aotc::DType::Int64: return use(int64_t{});
    case aotc::DType::Bool: return use(bool{});
    default: throw aotc::Error(AOTC_INCOMPATIBLE, "this sample cannot carry " + name(dtype));
  }
}

/// A row-major tensor that owns its elements. `element` gives each, from its position.
template <typename T, typename Element>
aotc::Tensor makeTensor(const aotc::Shape& shape, const Element& element) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  const std::shared_ptr<T[]> data = std::make_unique<T[]>(count);
  for (size_t i = 0; i < count; ++i) data[i] = element(i);
  return aotc::Tensor::share(data, shape);
}

template <typename T>
bool holds(const Json& value) {
  if (std::is_same_v<T, bool>) return value.is_boolean();
  if (std::is_floating_point_v<T>) return value.is_number() && std::isfinite(value.get<T>());
  if (!value.is_number_integer()) return false;
  const T narrowed = value.get<T>();
  return value == narrowed && !(value.is_number_unsigned() && narrowed < T{});
}

/// It checks only that the arrays make a tensor. The model checks the sizes.
inline aotc::Tensor fromJson(const Json& value, const aotc::Port& port) {
  const auto wrong = [&port](const std::string& problem) {
    return aotc::Error(AOTC_BAD_INPUT, "input '" + port.name + "': " + problem);
  };
  aotc::Shape shape;
  std::vector<const Json*> level = {&value};
  for (const int64_t leastSize : port.minShape) {
    std::vector<const Json*> inner;
    for (const Json* array : level) {
      if (!array->is_array() || array->size() != level[0]->size()) {
        throw wrong("expected arrays of equal length, " + std::to_string(port.minShape.size()) +
                    " deep");
      }
      for (const Json& item : *array) inner.push_back(&item);
    }
    shape.push_back(level.empty() ? leastSize : static_cast<int64_t>(level[0]->size()));
    level = std::move(inner);
  }
  return withType(port.dtype, [&](auto zero) {
    using T = decltype(zero);
    return makeTensor<T>(shape, [&](size_t i) {
      if (!holds<T>(*level[i])) throw wrong("expected elements of " + name(port.dtype));
      return level[i]->get<T>();
    });
  });
}

template <typename T>
Json toJson(const aotc::Tensor& tensor, const T* first, size_t dimension) {
  if (dimension == tensor.shape().size()) return *first;
  Json array = Json::array();
  for (int64_t i = 0; i < tensor.shape()[dimension]; ++i) {
    array.push_back(toJson(tensor, first + i * tensor.strides()[dimension], dimension + 1));
  }
  return array;
}

/// JSON has no NaN or infinity, so those become null.
inline Json toJson(const aotc::Tensor& tensor) {
  return withType(tensor.dtype(),
                  [&](auto zero) { return toJson(tensor, tensor.data<decltype(zero)>(), 0); });
}
