// call_time ARTIFACT: prints the nanoseconds that a call takes on 16 floats, first with a fresh
// view and a fresh output each time, and then with both reused.
#include <aotc/artifact.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

template <typename Call>
double medianNanoseconds(const Call& call) {
  constexpr int kCalls = 20'000;
  std::array<double, 51> rounds{};
  for (double& round : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    round = static_cast<double>((std::chrono::steady_clock::now() - start).count()) / kCalls;
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

int main(int /*argc*/, char** argv) {
  const auto model = aotc::CompiledArtifact::load(argv[1]);
  const std::array<float, 16> x{1};
  alignas(64) std::array<float, 16> y{};
  const std::array inputs = {aotc::Tensor::view(x.data(), {16})};
  const aotc::RunOptions options{.outputs = {aotc::Tensor::view(y.data(), {16})}};
  const double fresh = medianNanoseconds([&] { model.run({aotc::Tensor::view(x.data(), {16})}); });
  const double reused = medianNanoseconds([&] { model.run(inputs, options); });
  std::printf("%.0f %.0f\n", fresh, reused);
  return y[0] == 1 ? 0 : 1;
}
