// cuFFT's plans for dense tensors, out of place, with a work area that the caller gives.
#include <cufft.h>

#include <cmath>
#include <complex>
#include <numbers>

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/emulator/handles.h"
#include "tests/cuda/emulator/libraries/library.h"
#include "tests/cuda/emulator/memory.h"

namespace emulator {
namespace {

constexpr int kInvalid = CUFFT_INVALID_VALUE;
/// Not a multiple of any alignment.
constexpr size_t kWorkBytes = 1000;

using Number = std::complex<double>;
using Numbers = std::vector<Number>;

struct Plan {
  Context* context = nullptr;
  bool allocates = true;
  /// Empty until the plan is made.
  std::vector<int64_t> lengths;
  int64_t batch = 0;
  cufftType type = CUFFT_C2C;
  void* workArea = nullptr;
  cudaStream_t stream = nullptr;

  int64_t points() const {
    int64_t all = batch;
    for (const int64_t length : lengths) all *= length;
    return all;
  }
  int64_t bins() const { return lengths.back() / 2 + 1; }
  /// Where the number at minus the position of the `i`th lies.
  int64_t mirrorOf(int64_t i) const {
    int64_t mirror = 0;
    int64_t stride = 1;
    for (size_t d = lengths.size(); d-- > 0; i /= lengths[d], stride *= lengths[d])
      mirror += (lengths[d] - i % lengths[d]) % lengths[d] * stride;
    return mirror + i * stride;
  }
};

Handles<Plan*, Plan> plans("cuFFT plan", counters.live_handles, CUFFT_INVALID_PLAN);

Plan* keyOf(cufftHandle plan) { return reinterpret_cast<Plan*>(static_cast<uintptr_t>(plan)); }

template <class Body>
cufftResult call(const Body& body, const char* name = __builtin_FUNCTION()) {
  return entry<cufftResult>(body, name);
}

/// Of the `n` numbers that are `stride` apart, by their length's least factor.
Numbers transformed(const Number* x, int64_t n, int64_t stride, int sign) {
  if (n == 1) return {*x};
  int64_t radix = 2;
  while (n % radix != 0) ++radix;
  Numbers roots(n);
  for (int64_t k = 0; k < n; ++k) {
    roots[k] = std::polar(1.0, sign * 2 * std::numbers::pi * (2 * k > n ? k - n : k) / n);
    if (4 * k % n == 0) roots[k] = {std::round(roots[k].real()), std::round(roots[k].imag())};
  }
  Numbers y(n);
  for (int64_t q = 0; q < radix; ++q) {
    const Numbers part = transformed(x + q * stride, n / radix, stride * radix, sign);
    for (int64_t k = 0; k < n; ++k) y[k] += part[k % (n / radix)] * roots[q * k % n];
  }
  return y;
}

void transform(Numbers& x, const Plan& plan, int sign) {
  int64_t stride = 1;
  for (size_t d = plan.lengths.size(); d-- > 0; stride *= plan.lengths[d]) {
    const int64_t n = plan.lengths[d];
    for (int64_t line = 0; line < plan.points() / n; ++line) {
      Number* first = &x[line / stride * stride * n + line % stride];
      const Numbers y = transformed(first, n, stride, sign);
      for (int64_t k = 0; k < n; ++k) first[k * stride] = y[k];
    }
  }
}

/// What cuFFT makes of frequencies that no real numbers have is undefined, so those give NaN.
Numbers completed(const std::vector<double>& parts, const Plan& plan) {
  const int64_t n = plan.lengths.back();
  const auto given = [&](int64_t i) {
    const int64_t at = 2 * (i / n * plan.bins() + i % n);
    return Number(parts[at], parts[at + 1]);
  };
  Numbers x(plan.points());
  for (int64_t i = 0; i < plan.points(); ++i) {
    const int64_t mirror = plan.mirrorOf(i);
    x[i] = i % n < plan.bins() ? given(i) : conj(given(mirror));
    const bool isGivenTwice = i % n == mirror % n;
    if (isGivenTwice && abs(x[i] - conj(given(mirror))) > 1e-6 * abs(x[i])) x[i] = NAN;
  }
  return x;
}

void run(const Plan& plan, const View& input, const View& output, int sign, int device) {
  const bool takesReals = plan.type == CUFFT_R2C || plan.type == CUFFT_D2Z;
  const bool givesReals = plan.type == CUFFT_C2R || plan.type == CUFFT_Z2D;
  std::vector<double> parts = read<double>(device, input);
  Numbers x = givesReals ? completed(parts, plan) : Numbers(plan.points());
  for (size_t i = 0; i < x.size() && !givesReals; ++i)
    x[i] = takesReals ? Number(parts[i]) : Number(parts[2 * i], parts[2 * i + 1]);
  transform(x, plan, sign);
  parts.clear();
  for (int64_t i = 0; i < plan.points(); ++i) {
    if (takesReals && i % plan.lengths.back() >= plan.bins()) continue;
    parts.push_back(x[i].real());
    if (!givesReals) parts.push_back(takesReals && plan.mirrorOf(i) == i ? 0 : x[i].imag());
  }
  write(device, output, parts);
  if (givesReals) spoil(device, reinterpret_cast<uint64_t>(input.address), input.bytes());
}

void execute(cufftHandle handle, cufftType type, void* from, void* to, int sign) {
  const Plan plan = plans[keyOf(handle)];
  require(!plan.lengths.empty(), CUFFT_INVALID_PLAN, "the plan has not been made");
  require(plan.type == type, kInvalid, "the plan is of another type");
  require(sign == CUFFT_FORWARD || sign == CUFFT_INVERSE, kInvalid, "there is no such direction");
  require(plan.workArea != nullptr, CUFFT_NO_WORKSPACE, "the plan has no work area");
  const bool isDouble = type == CUFFT_Z2Z || type == CUFFT_D2Z || type == CUFFT_Z2D;
  const Dtype dtype = isDouble ? Dtype::Float64 : Dtype::Float32;
  const bool isComplex = type == CUFFT_C2C || type == CUFFT_Z2Z;
  const auto viewOf = [&](void* address, bool holdsReals) {
    require(reinterpret_cast<uint64_t>(address) % (2 * bytesOf(dtype)) == 0, kInvalid,
            "a tensor is not aligned as complex numbers are");
    const int64_t halved = plan.points() / plan.lengths.back() * plan.bins();
    const int64_t parts = holdsReals ? plan.points() : 2 * (isComplex ? plan.points() : halved);
    return View{address, dtype, {parts}, {1}};
  };
  const View input = viewOf(from, !isComplex && sign == CUFFT_FORWARD);
  const View output = viewOf(to, !isComplex && sign == CUFFT_INVERSE);
  require(!input.overlaps(output), kInvalid, "transforms in place are not emulated");
  // The work needs the plan's tables, even when a graph replays it.
  const std::weak_ptr<Plan> tables = plans.share(keyOf(handle));
  enqueueWork(*plan.context, plan.stream, CUFFT_EXEC_FAILED, plan.workArea, kWorkBytes,
              [=](int device) {
                require(!tables.expired(), CUDA_ERROR_ILLEGAL_ADDRESS, "the plan is destroyed");
                run(plan, input, output, sign, device);
              });
  ++counters.transforms;
}

}  // namespace

extern "C" {

cufftResult cufftCreate(cufftHandle* handle) {
  return call([&] {
    Context& context = contextForHandle(CUFFT_SETUP_FAILED);
    if (settings.cufft_declines == 2) fail(CUFFT_SETUP_FAILED);
    Plan* key = plans.add(std::make_shared<Plan>(Plan{&context}));
    *handle = static_cast<cufftHandle>(reinterpret_cast<uintptr_t>(key));
  });
}

cufftResult cufftDestroy(cufftHandle handle) {
  return call([&] {
    // It frees memory, and so waits for the device.
    emulated_cuda_drain();
    plans.remove(keyOf(handle));
  });
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  return call([&] { plans[keyOf(handle)].allocates = allocates != 0; });
}

// NOLINTBEGIN(google-runtime-int, readability-non-const-parameter)
cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* n, long long* inembed,
                                long long /*istride*/, long long /*idist*/, long long* onembed,
                                long long /*ostride*/, long long /*odist*/, cufftType type,
                                long long batch, size_t* workSize) {
  // NOLINTEND(google-runtime-int, readability-non-const-parameter)
  return call([&] {
    Plan& plan = plans[keyOf(handle)];
    require(&contextForHandle(CUFFT_INTERNAL_ERROR) == plan.context, CUFFT_INVALID_DEVICE,
            "the plan was created in another context");
    require(plan.lengths.empty(), CUFFT_INVALID_PLAN, "the plan has been made already");
    require(!plan.allocates && !inembed && !onembed, kInvalid, "such a plan is not emulated");
    require(rank >= 1 && rank <= 3 && batch > 0, CUFFT_INVALID_SIZE, "the rank or batch is wrong");
    for (int d = 0; d < rank; ++d) require(n[d] > 0, CUFFT_INVALID_SIZE, "a length is below 1");
    if (settings.cufft_declines) fail(CUFFT_INVALID_SIZE);
    plan.lengths.assign(n, n + rank);
    plan.batch = batch;
    plan.type = type;
    *workSize = kWorkBytes;
    ++counters.transform_plans;
  });
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* workArea) {
  return call([&] { plans[keyOf(handle)].workArea = workArea; });
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  return call([&] { plans[keyOf(handle)].stream = stream; });
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* from, cufftComplex* to, int direction) {
  return call([&] { execute(plan, CUFFT_C2C, from, to, direction); });
}

cufftResult cufftExecR2C(cufftHandle plan, cufftReal* from, cufftComplex* to) {
  return call([&] { execute(plan, CUFFT_R2C, from, to, CUFFT_FORWARD); });
}

cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* from, cufftReal* to) {
  return call([&] { execute(plan, CUFFT_C2R, from, to, CUFFT_INVERSE); });
}

cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* from, cufftDoubleComplex* to,
                         int direction) {
  return call([&] { execute(plan, CUFFT_Z2Z, from, to, direction); });
}

cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* from, cufftDoubleComplex* to) {
  return call([&] { execute(plan, CUFFT_D2Z, from, to, CUFFT_FORWARD); });
}

cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* from, cufftDoubleReal* to) {
  return call([&] { execute(plan, CUFFT_Z2D, from, to, CUFFT_INVERSE); });
}

}  // extern "C"
}  // namespace emulator
