#include "loader/cuda/planner.h"

#include <algorithm>
#include <cmath>
#include <exception>

#include "loader/cuda/trials.h"
#include "loader/format/dtypes.h"

namespace aotc::loader::cuda {
namespace {

using Work = Trials::Work;

/// Timing alone makes no plan take more, since its memory is kept for good.
constexpr size_t kMostTimedWorkspace = size_t{128} << 20;
/// Of queries and of keys: from how many on cuDNN's attention is timed, and is taken untimed.
constexpr int64_t kShortestTimedAttention = 128;
constexpr int64_t kShortestUntimedAttention = 1024;
/// The choice of the model's own kernel.
constexpr std::string_view kOwnKernel = "own";

template <typename... Types>
void blur(Types*&... addresses) {
  const auto blurOne = []<typename T>(T*& address) {
    if (address != nullptr) address = reinterpret_cast<T*>(uintptr_t{alignmentOf(address)});
  };
  (blurOne(addresses), ...);
}

template <typename Record>
void makeKey(Record record, std::string& key) {
  if constexpr (requires { record.product; }) {
    aotc_abi_product& product = record.product;
    blur(product.result, product.lhs, product.rhs, product.bias, product.addend);
  } else if constexpr (requires { record.query; }) {
    blur(record.result, record.query, record.key, record.value);
  } else {
    blur(record.result, record.input);
  }
  static_assert(std::has_unique_object_representations_v<Record>);
  key.assign(reinterpret_cast<const char*>(&record), sizeof(record));
}

Work workOf(const auto& record, int64_t rows, int64_t columns, int64_t rhsElements,
            int64_t mostElements = 0) {
  const DTypeInfo* dtype = findDType(&DTypeInfo::number, static_cast<int>(record.product.dtype));
  const size_t bytes = dtype != nullptr ? dtype->bytes : 0;
  return {operandsOf(record),  record.product.result_dtype, rows, columns,
          rhsElements * bytes, mostElements * bytes};
}

Work workOf(const aotc_abi_matmul& m) {
  const int64_t* strides = m.rhs_strides;
  return workOf(
      m, m.batch * m.rows, m.columns,
      (m.batch - 1) * strides[0] + (m.depth - 1) * strides[1] + (m.columns - 1) * strides[2] + 1);
}

Work workOf(const aotc_abi_convolution& c) {
  const auto volume = [](const int64_t* sizes) { return sizes[0] * sizes[1] * sizes[2]; };
  const int64_t weights = c.outputs * volume(c.window) * (c.inputs / c.groups);
  return workOf(c, c.batch * volume(c.places), c.outputs, weights,
                std::max({weights, c.batch * volume(c.image) * c.inputs,
                          c.batch * volume(c.places) * c.outputs}));
}

Work workOf(const aotc_abi_attention& a) {
  return {operandsOf(a), a.dtype, a.batch * a.heads * a.queries, a.value_depth};
}

Work workOf(const aotc_abi_fourier& fourier) { return {operandsOf(fourier)}; }

/// Keeps the first plan that does the call's work: of those that are safe, or of the given name.
class FirstToRun final : public Search {
 public:
  FirstToRun(Trials& trials, const Work& work, std::optional<std::string> algorithm = {})
      : trials_(trials), work_(work), algorithm_(std::move(algorithm)) {}

  bool isThorough() const override { return algorithm_.has_value(); }
  bool isOver() const override { return hasPlan(); }
  size_t plansKept() const override { return hasPlan() ? 1 : 0; }
  bool hasPlan() const { return plan_ != nullptr; }

  void consider(const Offer& offer) override {
    if (isOver() || (algorithm_ && offer.algorithm != algorithm_)) return;
    // One that was chosen has shown that it keeps NaN. Only a warm-up may wait for that proof.
    if (offer.mayLoseNan && !algorithm_) return;
    try {
      std::unique_ptr<Plan> plan = offer.build();
      trials_.run(*plan, work_);
      plan_ = std::move(plan);
    } catch (const LibraryError& error) {
      if (error.kind == LibraryError::NoMemory) throw;
      error_ = std::current_exception();
    }
  }

  /// Throws what the last one did, if none ran.
  std::unique_ptr<Plan> take() {
    if (plan_) return std::move(plan_);
    if (error_) std::rethrow_exception(error_);
    decline("the library has no exact algorithm for it");
  }

 private:
  Trials& trials_;
  const Work& work_;
  std::optional<std::string> algorithm_;
  std::unique_ptr<Plan> plan_;
  std::exception_ptr error_;
};

/// Within far more than any rounding, wherever the reference is finite.
bool agrees(const std::vector<double>& sample, const std::vector<double>& reference) {
  double largest = 0;
  for (const double x : reference)
    largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return std::ranges::equal(sample, reference, [&](double x, double wanted) {
    return !std::isfinite(wanted) || std::abs(x - wanted) <= largest / 32;
  });
}

/// Keeps all plans that work, to time them. Those that a heuristic would not choose have had
/// faults, so each has to give what the first does.
class Contest final : public Search {
 public:
  Contest(Trials& trials, const Work& work) : trials_(trials), work_(work) {}

  bool isThorough() const override { return true; }
  bool isOver() const override { return false; }
  size_t plansKept() const override { return plans_.size(); }

  void consider(const Offer& offer) override {
    try {
      std::unique_ptr<Plan> plan = offer.build();
      if (!plans_.empty() &&
          plan->workspaceBytes() > std::max(kMostTimedWorkspace, plans_[0]->workspaceBytes())) {
        return;
      }
      if (offer.mayLoseNan && !trials_.keepsNan(*plan, work_)) return;
      const std::vector<double> sample = trials_.rehearse(*plan, work_);
      if (plans_.empty()) reference_ = sample;
      if (!agrees(sample, reference_)) return;
      plans_.push_back(std::move(plan));
      algorithms_.push_back(offer.algorithm);
    } catch (const LibraryError&) {  // NOLINT(bugprone-empty-catch): it just takes no part.
    }
  }

  /// None if there is no plan, or they cannot be timed.
  std::optional<std::string> winner() {
    if (plans_.empty()) return {};
    std::vector<const Plan*> plans;
    for (const std::unique_ptr<Plan>& plan : plans_) plans.push_back(plan.get());
    try {
      return algorithms_[trials_.fastest(plans, work_)];
    } catch (const LibraryError&) {
      return {};
    }
  }

  /// Offers its plans to another search, so that none is built twice.
  void passOn(Search& search) {
    for (size_t i = 0; i < plans_.size(); ++i) {
      search.consider({algorithms_[i], [&] { return std::move(plans_[i]); }});
    }
  }

 private:
  Trials& trials_;
  const Work& work_;
  std::vector<std::unique_ptr<Plan>> plans_;
  std::vector<std::string> algorithms_;
  std::vector<double> reference_;
};

/// Any plan has done the work. `chosen` is what `choices` has for the key.
Assignment choose(const std::function<void(Search&)>& propose, Trials& trials, const Work& work,
                  Choices& choices, const Choices::Key& key,
                  const std::optional<std::string>& chosen) {
  if (chosen == kOwnKernel) return {.isFinal = true};
  if (chosen) {
    FirstToRun search(trials, work, chosen);
    propose(search);
    if (search.hasPlan()) return {.plan = search.take(), .isFinal = true, .chosen = *chosen};
  }
  if (trials.warms() && !key.platform.empty()) {
    Contest contest(trials, work);
    if (std::unique_ptr<Plan> own = trials.ownPlan()) {
      contest.consider({std::string(kOwnKernel), [&] { return std::move(own); }});
    }
    propose(contest);
    if (const std::optional<std::string> winner = contest.winner()) {
      // A replica may be able to build what this host could not.
      if (winner == kOwnKernel && contest.plansKept() == 1) return {.isFinal = true};
      const std::string agreed = choices.add(key, *winner, chosen);
      if (agreed == kOwnKernel) return {.isFinal = true};
      FirstToRun search(trials, work, agreed);
      contest.passOn(search);
      if (search.hasPlan()) return {.plan = search.take(), .isFinal = true, .chosen = agreed};
    }
  }
  FirstToRun search(trials, work);
  propose(search);
  return {.plan = search.take(), .isFinal = key.platform.empty()};
}

}  // namespace

template <typename Record>
Planner::Found Planner::find(const Record& record, Trials& trials) {
  makeKey(record, key_);
  const auto found = assignments_.find(key_);
  Assignment* known = found != assignments_.end() ? &found->second : nullptr;
  const uint64_t version = vendors_->choices().version();
  bool hasRun = false;
  if (known == nullptr || (!known->isFinal && (trials.warms() || known->choicesSeen != version))) {
    if (Assigned made = assign(record, known, trials)) {
      if (known != nullptr) replaced_.push_back(std::move(*known));
      known = &(assignments_[key_] = std::move(*made));
      hasRun = known->plan != nullptr;
    }
    known->choicesSeen = version;
  }
  known->isPinned |= trials.isCapturing();
  return {*known, hasRun};
}

template Planner::Found Planner::find(const aotc_abi_matmul&, Trials&);
template Planner::Found Planner::find(const aotc_abi_convolution&, Trials&);
template Planner::Found Planner::find(const aotc_abi_fourier&, Trials&);
template Planner::Found Planner::find(const aotc_abi_attention&, Trials&);

bool Planner::isSettled(const aotc_abi_attention& attention) {
  makeKey(attention, key_);
  const auto known = assignments_.find(key_);
  return known != assignments_.end() && known->second.isFinal;
}

Planner::Assigned Planner::assign(const aotc_abi_matmul& matmul, const Assignment* known,
                                  Trials& trials) {
  return assign(vendors_->cublasLt(), cublasLt_, matmul, known, trials);
}

Planner::Assigned Planner::assign(const aotc_abi_convolution& convolution, const Assignment* known,
                                  Trials& trials) {
  return assign(vendors_->cudnn(), cudnn_, convolution, known, trials);
}

Planner::Assigned Planner::assign(const aotc_abi_fourier& fourier, const Assignment* known,
                                  Trials& trials) {
  ++transformPlans_;
  return assign(vendors_->cufft(), cufft_, fourier, known, trials);
}

// cuDNN compiles a kernel for each shape, which takes about half a second.
Planner::Assigned Planner::assign(const aotc_abi_attention& attention, const Assignment* known,
                                  Trials& trials) {
  const int64_t length = std::min(attention.queries, attention.keys);
  if (length < kShortestTimedAttention) return Assignment{.isFinal = true};
  const bool isRepaid = attention.has_fixed_sizes != 0 && length >= kShortestUntimedAttention;
  const Choices& choices = vendors_->choices();
  const auto isChosen = [&] {
    return choices.findPlatform("cuDNN ") &&
           choices.find({vendors_->cudnnIfPresent().platform, nameOf(bytesOf(key_))});
  };
  if (trials.isCapturing() || !(trials.warms() || isRepaid || isChosen())) {
    return known != nullptr ? Assigned() : Assignment{};
  }
  return assign(vendors_->cudnnIfPresent(), cudnn_, attention, known, trials);
}

template <typename Api, typename Record>
Planner::Assigned Planner::assign(const Vendors::Library<Api>& library, LibraryState& state,
                                  const Record& record, const Assignment* known, Trials& trials) {
  const auto leave = [&](std::string reason, bool isDeclined = false) -> Assignment {
    return {library.name, nullptr, std::move(reason), isDeclined, false, true};
  };
  if (!library.api) return leave(library.absence);
  if (!state.fault.empty()) return leave(state.fault);
  const Choices::Key key{library.platform, nameOf(bytesOf(key_))};
  const std::optional<std::string> chosen = vendors_->choices().find(key);
  if (known != nullptr && !chosen && !trials.warms()) return {};
  // cuFFT fills its tables as it plans.
  if ((!state.handle || std::is_same_v<Api, fft::Api>) && trials.isCapturing()) {
    throw Error(Code::BadInput, "the call cannot be captured, since the model has not been warmed ",
                "up; make such a call once before the capture, so that ", library.name, " starts");
  }
  try {
    if (!state.handle) state.handle = start(*library.api, *device_);
    const auto offer = [&](Search& search) {
      if constexpr (std::is_same_v<Record, aotc_abi_convolution>) {
        if (search.isThorough() && (cublasLt_.handle || !trials.isCapturing()))
          proposeMatmuls(record, search);
      }
      propose(*library.api, state.handle.get(), record, search);
    };
    Assignment made = choose(offer, trials, workOf(record), vendors_->choices(), key, chosen);
    const char* other = vendors_->cublasLt().name;
    made.library = made.chosen.starts_with(other) ? other : library.name;
    return made;
  } catch (const LibraryError& error) {
    if (error.kind == LibraryError::NoMemory) throw;
    if (std::is_same_v<Record, aotc_abi_attention> ||
        (error.kind == LibraryError::Refusal && state.handle)) {
      return leave(error.what(), true);
    }
    if (trials.isCapturing()) throw;
    state.fault = vendors_->doWithout(library, error);
    return leave(state.fault);
  }
}

void Planner::proposeMatmuls(const aotc_abi_convolution& convolution, Search& search) {
  if (!lt::isPointwise(convolution) || !cublasLt_.fault.empty()) return;
  const std::optional<lt::Api>& api = vendors_->cublasLtIfPresent().api;
  if (!api) return;
  try {
    if (!cublasLt_.handle) cublasLt_.handle = start(*api, *device_);
    const std::string prefix =
        concat(vendors_->cublasLt().name, " ", api->cublasLtGetVersion(), " ");
    propose(*api, cublasLt_.handle.get(), convolution, prefix, search);
  } catch (const LibraryError&) {  // NOLINT(bugprone-empty-catch): cuDNN's offers follow.
  }
}

bool Planner::trim() {
  constexpr size_t kMaxPlans = 8192;
  constexpr size_t kMaxTransformPlans = 1024;
  const auto fits = [&](size_t most) {
    return assignments_.size() <= most && transformPlans_ <= kMaxTransformPlans;
  };
  if (fits(kMaxPlans)) return false;
  // Attention that stays with the model's own kernel is in no graph, and is quickly found again.
  std::erase_if(assignments_, [](const auto& known) {
    return !known.second.plan && known.second.reason.empty();
  });
  if (fits(kMaxPlans - kMaxPlans / 8)) return false;
  std::erase_if(assignments_, [](const auto& known) { return !known.second.isPinned; });
  std::erase_if(replaced_, [](const Assignment& old) { return !old.isPinned; });
  transformPlans_ = 0;
  return true;
}

}  // namespace aotc::loader::cuda
