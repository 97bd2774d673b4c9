#include "loader/foreign/calls.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "loader/names.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {
namespace {

using Dimensions = std::array<int64_t, kMaxRank>;

size_t elementBytes(const aotc_tensor& tensor) { return tensor.dtype.bits / 8; }

bool isEmpty(const aotc_tensor& tensor) { return std::ranges::count(shapeOf(tensor), 0) > 0; }

bool hasFreeSizes(const aotc_tensor& tensor) { return std::ranges::count(shapeOf(tensor), -1) > 0; }

/// From its first element to the end of its last. Its strides are not negative.
int64_t spanOf(const aotc_tensor& tensor) {
  if (isEmpty(tensor)) return 0;
  __int128 last = 0;
  for (int d = 0; d < tensor.ndim; ++d) {
    last += static_cast<__int128>(tensor.shape[d] - 1) * tensor.strides[d];
  }
  return static_cast<int64_t>(std::min<__int128>((last + 1) * elementBytes(tensor), INT64_MAX / 2));
}

bool spansMeet(const aotc_tensor& a, const aotc_tensor& b) {
  const auto start = [](const aotc_tensor& x) { return reinterpret_cast<intptr_t>(x.data); };
  return start(a) < start(b) + spanOf(b) && start(b) < start(a) + spanOf(a);
}

/// Strides that no element depends on are ignored.
bool sameStrides(const aotc_tensor& a, const aotc_tensor& b) {
  for (int d = 0; d < a.ndim; ++d) {
    if (a.shape[d] != 1 && a.strides[d] != b.strides[d]) return isEmpty(a);
  }
  return true;
}

std::string listOf(const int64_t* numbers, int count) {
  std::string text;
  for (const int64_t number : std::span(numbers, count)) {
    text += concat(text.empty() ? "" : ", ", number == -1 ? "?" : concat(number));
  }
  return "[" + text + "]";
}

std::string typeOf(const aotc_tensor& tensor) {
  const char* name = nameOf(tensor.dtype);
  const std::string other = tensor.dtype.code == AOTC_COMPLEX ? concat("complex", tensor.dtype.bits)
                                                              : "an unknown dtype ";
  return (name != nullptr ? name : other) + listOf(tensor.shape, tensor.ndim);
}

/// A tensor, in real numbers if it is complex.
struct RealView {
  explicit RealView(const aotc_tensor& from) : tensor(from) {
    if (from.dtype.code != AOTC_COMPLEX) return;
    for (int d = 0; d < from.ndim; ++d) shape[d] = from.shape[d], strides[d] = 2 * from.strides[d];
    shape[from.ndim] = 2;
    strides[from.ndim] = 1;
    tensor.ndim = from.ndim + 1;
    tensor.dtype = {AOTC_FLOAT, static_cast<uint8_t>(from.dtype.bits / 2), 1};
    tensor.shape = shape.data();
    tensor.strides = strides.data();
  }
  RealView(const RealView&) = delete;

  aotc_tensor tensor;
  Dimensions shape;
  Dimensions strides;
};

}  // namespace

/// One call of one operator. abi.h says what the words are.
class ForeignCalls::Invocation : aotc_operator_call {
 public:
  Invocation(ForeignCalls& owner, aotc_abi_call& call, const ForeignOperators::Use& use)
      : aotc_operator_call{},
        owner_(owner),
        site_(*owner.site_),
        call_(call),
        use_(use),
        values_(use.values),
        results_(use.results) {}
  Invocation(const Invocation&) = delete;
  ~Invocation() {
    for (const aotc_result& result : results_) {
      if (result.release != nullptr) result.release(result.owner);
    }
  }

  bool run(int64_t* words) {
    words = readArguments(words);
    if (!prepareResults(words)) return false;
    static_cast<aotc_operator_call&>(*this) = {.struct_bytes = sizeof(aotc_operator_call),
                                               .arguments = values_.data(),
                                               .argument_count = use_.argumentCount,
                                               .results = results_.data(),
                                               .result_count = results_.size(),
                                               .device = site_.device(),
                                               .stream = site_.stream(),
                                               .explain = keepMessage};
    site_.flush();
    if (const int32_t status = use_.supplied->call(use_.supplied->context, this); status != 0) {
      fail(message_.empty() ? concat("it returned the status ", status) : message_);
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!takeResult(i, words)) return false;
      words += wordsOf(use_.results[i].value);
    }
    return true;
  }

 private:
  static void keepMessage(aotc_operator_call* call, const char* message) noexcept {
    try {
      static_cast<Invocation*>(call)->message_ = message != nullptr ? message : "";
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the status is quoted.
    }
  }

  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    const char* source = use_.description->source;
    throw Error(Code::BadInput, use_.name, ": ", parts..., *source != '\0' ? "\n  at " : "",
                source);
  }

  static int wordsOf(const aotc_value& value) {
    switch (value.kind) {
      case AOTC_VALUE_BOOL:
      case AOTC_VALUE_INT:
      case AOTC_VALUE_FLOAT: return 1;
      case AOTC_VALUE_COMPLEX: return 2;
      case AOTC_VALUE_TENSOR: return 1 + 2 * value.as.tensor.ndim;
      default: return 0;
    }
  }

  aotc_tensor tensorAt(const int64_t* words, aotc_tensor tensor) const {
    tensor.data = std::bit_cast<void*>(words[0]);
    tensor.device = site_.device();
    tensor.shape = words + 1;
    tensor.strides = words + 1 + tensor.ndim;
    return tensor;
  }

  int64_t* readArguments(int64_t* words) {
    for (const size_t position : use_.positions) {
      aotc_value& value = values_[position];
      if (value.kind == AOTC_VALUE_TENSOR) {
        value.as.tensor = tensorAt(words, value.as.tensor);
      } else if (value.kind == AOTC_VALUE_LIST) {
        value.as.list.items = values_.data() + (value.as.list.items - use_.values.data());
      } else {
        std::memcpy(&value.as, words, wordsOf(value) * sizeof(int64_t));
      }
      words += wordsOf(value);
    }
    return words;
  }

  const schema::ForeignValue& described(size_t result) const {
    return *use_.description->results[result];
  }

  void* memoryFor(size_t result, const aotc_tensor& tensor) {
    const uint32_t output = described(result).output;
    if (output == 0) return call_.host->allocate(&call_, spanOf(tensor));
    return call_.host->output(&call_, output - 1, RealView(tensor).tensor.shape);
  }

  bool prepareResults(int64_t* words) {
    for (size_t i = 0; i < results_.size(); words += wordsOf(results_[i++].value)) {
      if (results_[i].value.kind != AOTC_VALUE_TENSOR) continue;
      words[0] = 0;
      aotc_tensor& tensor = results_[i].value.as.tensor;
      tensor = tensorAt(words, tensor);
      if (use_.supplied->allocates_results != 0 || hasFreeSizes(tensor)) continue;
      tensor.data = memoryFor(i, tensor);
      if (tensor.data == nullptr) return false;
      words[0] = std::bit_cast<int64_t>(tensor.data);
    }
    return true;
  }

  bool takeResult(size_t i, int64_t* words) {
    const aotc_value& traced = use_.results[i].value;
    const aotc_value& given = results_[i].value;
    if (traced.kind == AOTC_VALUE_NONE) return true;
    if (given.kind != traced.kind) fail("result ", i, " is not of the kind that was traced");
    if (traced.kind == AOTC_VALUE_TENSOR) return takeTensor(i, words);
    std::memcpy(words, &given.as, sizeof(int64_t));
    if (traced.kind == AOTC_VALUE_BOOL) words[0] = words[0] != 0 ? 1 : 0;
    return true;
  }

  /// Throws unless `given` has the dtype and the sizes of `wanted`, and can be read.
  void checkType(size_t i, const aotc_tensor& given, const aotc_tensor& wanted) const {
    if (given.ndim < 0 || given.ndim > kMaxRank || (given.ndim > 0 && given.shape == nullptr)) {
      fail("result ", i, " has no valid shape");
    }
    const auto agrees = [](int64_t size, int64_t traced) {
      return size >= 0 && (traced == -1 || size == traced);
    };
    if (!sameDType(given.dtype, wanted.dtype) ||
        !std::ranges::equal(shapeOf(given), shapeOf(wanted), agrees)) {
      fail("result ", i, " is ", typeOf(given), ", but was traced as ", typeOf(wanted));
    }
    if (isEmpty(given)) return;
    if (given.data == nullptr) fail("result ", i, " was given no memory");
    if (given.device.type != wanted.device.type || given.device.id != wanted.device.id) {
      fail("result ", i, " is not on the model's device");
    }
  }

  /// Whether the code may keep the memory, and write to it, with no harm to anything else.
  bool canKeep(size_t i, const aotc_tensor& given) const {
    const size_t alignment = std::max(site_.alignment(), elementBytes(RealView(given).tensor));
    if (results_[i].release == nullptr || isEmpty(given) ||
        reinterpret_cast<uintptr_t>(given.data) % alignment != 0) {
      return false;
    }
    const auto meets = [&](const aotc_tensor& other) { return spansMeet(given, other); };
    return std::ranges::none_of(kept_, meets) &&
           std::ranges::none_of(values_, [&](const aotc_value& value) {
             return value.kind == AOTC_VALUE_TENSOR && meets(value.as.tensor);
           });
  }

  bool takeTensor(size_t i, int64_t* words) {
    aotc_tensor wanted = tensorAt(words, use_.results[i].value.as.tensor);
    aotc_tensor given = results_[i].value.as.tensor;
    checkType(i, given, wanted);
    given.data = firstElement(given);
    given.byte_offset = 0;
    Dimensions rowMajor;
    if (given.strides == nullptr) {
      int64_t stride = 1;
      for (int d = given.ndim; d-- > 0; stride *= given.shape[d]) rowMajor[d] = stride;
      given.strides = rowMajor.data();
    }
    if (hasFreeSizes(wanted)) {
      std::ranges::copy(shapeOf(given), words + 1);
      denseStrides(wanted.shape, {described(i).order, described(i).n_order},
                   words + 1 + wanted.ndim);
    }

    const bool liesAsTraced = sameStrides(given, wanted);
    if (!liesAsTraced && use_.description->checks_strides != 0) {
      fail("result ", i, " has the strides ", listOf(given.strides, given.ndim),
           ", but was traced with ", listOf(wanted.strides, wanted.ndim),
           "; make its fake implementation agree with the real one, then export again");
    }
    if (wanted.data != nullptr && given.data == wanted.data) {
      if (!liesAsTraced) fail("result ", i, " has other strides than its memory was given with");
      return true;
    }
    if (wanted.data == nullptr && liesAsTraced && canKeep(i, given) && keep(i, given)) {
      words[0] = std::bit_cast<int64_t>(given.data);
      kept_.push_back(tensorAt(words, wanted));
      return true;
    }
    if (wanted.data == nullptr) wanted.data = memoryFor(i, wanted);
    if (wanted.data == nullptr) return false;
    words[0] = std::bit_cast<int64_t>(wanted.data);
    if (isEmpty(given)) return true;
    site_.copy(RealView(wanted).tensor, RealView(given).tensor);
    site_.flush();
    return true;
  }

  bool keep(size_t i, const aotc_tensor& given) {
    aotc_result& result = results_[i];
    // An owner may be null, and still has to be released.
    auto held = std::make_unique<aotc_result>(result);
    ForeignMemory ownership(held.release(), [](void* memory) {
      const std::unique_ptr<aotc_result> result(static_cast<aotc_result*>(memory));
      if (result->release != nullptr) result->release(result->owner);
    });
    aotc_result& owned = *static_cast<aotc_result*>(ownership.get());
    result.release = nullptr;
    const uint32_t output = described(i).output;
    if (output == 0) {
      owner_.liveResults_.push_back({given.data, std::move(ownership)});
    } else if (!site_.adoptOutput(output - 1, RealView(given).tensor, ownership)) {
      std::swap(result.release, owned.release);
      return false;
    }
    return true;
  }

  ForeignCalls& owner_;
  OperatorSite& site_;
  aotc_abi_call& call_;
  const ForeignOperators::Use& use_;
  std::vector<aotc_value> values_;
  std::vector<aotc_result> results_;
  std::vector<aotc_tensor> kept_;
  std::string message_;
};

void HostSite::copy(const aotc_tensor& to, const aotc_tensor& from) {
  ThreadPool alone(1);  // The call holds a lease on its own.
  copyTensor(to, from, alone);
}

bool ForeignCalls::callOperator(aotc_abi_call& call, int64_t index, int64_t* words) {
  return Invocation(*this, call, operators_->use(index)).run(words);
}

void ForeignCalls::releaseResult(aotc_abi_call& call, void* memory) {
  const auto found = std::ranges::find(liveResults_, memory, &LiveResult::memory);
  if (found == liveResults_.end()) return call.host->release(&call, memory);
  // Its owner may hand it out again at once, to work that has to come after ours.
  site_->flush();
  liveResults_.erase(found);
}

}  // namespace aotc::loader
