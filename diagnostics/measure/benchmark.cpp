#include "diagnostics/measure/benchmark.h"

#include <fmt/format.h>

#include <cmath>

#include "diagnostics/load.h"
#include "loader/cuda/runtime.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics {

Budget::Budget(const BenchmarkOptions& options, double fraction)
    : calls_(static_cast<int64_t>(std::ceil(static_cast<double>(options.calls) * fraction))),
      end_(Clock::now() + std::chrono::duration_cast<Clock::duration>(
                              std::chrono::duration<double>(options.seconds * fraction))) {}

bool Budget::allowsAnother() {
  const int64_t made = made_++;
  return made == 0 || (calls_ != 0 ? made < calls_ : Clock::now() < end_);
}

Benchmark::Benchmark(const BenchmarkOptions& options) {
  const Clock::time_point start = Clock::now();
  model_ = loadModel(options);
  loadTime_ = Clock::now() - start;
  if (!model_->hasWeights()) {
    throw UserError("{} was exported with --weights external\n  help: give --weights-file",
                    options.artifact.string());
  }
  entry_ = &model_->findEntry(options.entry.empty() ? nullptr : options.entry.c_str());
  inputs_ = gatherInputs(options, *model_, *entry_);
  std::vector<aotc_argument> arguments;
  for (const CallInput& input : inputs_) arguments.push_back({nullptr, input.buffer->tensor});
  entry_ = &entry_->specializedFor(arguments);
  try {
    makeFirstCall();
  } catch (const support::Error& error) {
    const bool isMadeUp = std::ranges::any_of(inputs_, &CallInput::isMadeUp);
    if (error.code() != support::Code::BadInput || !isMadeUp) throw;
    throw UserError("{}\n  help: the inputs were made up; try other --sizes, or give --inputs",
                    error.what());
  }
}

void Benchmark::makeFirstCall() {
  try {
    firstCallTime_ = Caller(*this).call().length;
  } catch (const support::Error& error) {
    if (error.code() != support::Code::BadInput || !tryZeros(inputs_, *entry_)) throw;
    firstCallTime_ = Caller(*this).call().length;
  }
}

Json Benchmark::describe() const {
  Json inputs = Json::array();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const aotc_tensor& tensor = inputs_[i].buffer->tensor;
    inputs.push_back({{"name", entry_->inputPorts()[i].name},
                      {"dtype", loader::nameOf(tensor.dtype)},
                      {"shape", std::vector(tensor.shape, tensor.shape + tensor.ndim)},
                      {"made_up", inputs_[i].isMadeUp}});
  }
  const aotc_model_info info = model_->info();
  const bool isOnGpu = model_->isForGpu();
  return {{"entry", entry_->name},
          {"device", isOnGpu ? fmt::format("cuda:{}", info.device.id) : "cpu"},
          {"target", isOnGpu ? info.device_target : entry_->variant->target},
          {"threads", info.threads},
          {"inputs", inputs}};
}

Benchmark::Caller::Caller(const Benchmark& benchmark)
    : benchmark_(benchmark), session_(benchmark.model_), outputs_(benchmark.entry_->output_count) {
  for (size_t i = 0; i < benchmark.inputs_.size(); ++i) {
    const loader::Port& port = benchmark.entry_->inputPorts()[i];
    const aotc_tensor& tensor = benchmark.inputs_[i].buffer->tensor;
    if (benchmark.model_->isForGpu() && port.scalar == 0) {
      copies_.push_back(benchmark.model_->gpu().upload(*benchmark.inputs_[i].buffer, port));
      arguments_.push_back(
          {nullptr, copies_.back()->tensor, port.written != 0 ? AOTC_WRITABLE : 0U});
      continue;
    }
    if (port.written == 0) {
      arguments_.push_back({nullptr, tensor, 0});
      continue;
    }
    copies_.push_back(std::make_unique<aotc_buffer>(port.dtype, tensor.shape, port.dimensionOrder(),
                                                    benchmark.model_->cache()));
    arguments_.push_back({nullptr, copies_.back()->tensor, AOTC_WRITABLE});
  }
}

Benchmark::Caller::Span Benchmark::Caller::call(loader::LaunchObserver* observer, bool warms) {
  if (!benchmark_.model_->state().empty()) session_.reset();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (arguments_[i].flags == 0) continue;
    const aotc_tensor& original = benchmark_.inputs_[i].buffer->tensor;
    if (benchmark_.model_->isForGpu()) {
      benchmark_.model_->gpu().copy(arguments_[i].tensor, original);
    } else {
      loader::copyTensor(arguments_[i].tensor, original, benchmark_.model_->pool());
    }
  }
  const loader::Request request{
      arguments_, {.entry = benchmark_.entry_->name, .warm = warms ? 1 : 0}, outputs_, observer};
  const Clock::time_point begin = Clock::now();
  session_.run(request);
  std::ranges::for_each(outputs_, aotc_buffer_free);
  return {begin, Clock::now() - begin};
}

void Benchmark::Caller::warmUp(const BenchmarkOptions& options) {
  for (Budget budget(options, 0.1); budget.allowsAnother();) call();
}

}  // namespace aotc::diagnostics
