#include "loader/cuda/products.h"

#include <span>

namespace aotc::loader::cuda {
namespace {

/// Such as "conv2d_3 (model.py:41: y = self.stem(x))".
std::string nameOf(const aotc_product& product) {
  const std::string_view place = *product.source != '\0' ? product.source : product.module;
  const char* node = *product.node != '\0' ? product.node : "a product";
  return place.empty() ? node : concat(node, " (", place, ")");
}

}  // namespace

Products::Products(const Metadata& metadata, bool requiresLibraries, const Log& log)
    : requiresLibraries_(requiresLibraries), log_(log) {
  for (const auto* entry : std::span(metadata->entries, metadata->n_entries)) {
    add(*entry);
    for (const auto* special : std::span(entry->specializations, entry->n_specializations)) {
      add(*special);
    }
  }
}

void Products::add(const schema::Entry& entry) {
  auto& all = counters_[&entry] = std::make_unique<Counters[]>(entry.n_launches + 1);
  for (size_t i = 0; i <= entry.n_launches; ++i) {
    const auto* launch = i < entry.n_launches ? entry.launches[i] : nullptr;
    all[i].facts = {.struct_bytes = sizeof(aotc_product),
                    .entry = entry.name,
                    .node = launch != nullptr ? launch->node : "",
                    .module = launch != nullptr ? launch->module : "",
                    .source = launch != nullptr ? launch->source : "",
                    .reason = ""};
  }
}

void Products::note(const schema::Entry& entry, int64_t launch, const Assignment& assignment) {
  Counters& counters = counters_.at(&entry)[std::min<size_t>(launch, entry.n_launches)];
  bool warns = false;
  if (!assignment.plan || counters.library != assignment.library) {
    const std::scoped_lock lock(mutex_);
    counters.facts.library = assignment.library;
    if (!assignment.plan) counters.facts.reason = reasons_.insert(assignment.reason).first->c_str();
    if (counters.library.exchange(assignment.library) == nullptr) listed_.push_back(&counters);
    warns = assignment.isDeclined && librariesWarnedOf_.insert(assignment.library).second;
  }
  if (assignment.isDeclined && requiresLibraries_) {
    throw Error(Code::Device, assignment.library, " is required, but cannot run ",
                nameOf(counters.facts), ": ", assignment.reason);
  }
  ++(assignment.plan ? counters.libraryRuns : counters.ownRuns);
  if (warns) {
    log_.warn(concat(nameOf(counters.facts), " runs on aotc's own kernel, which is slower than ",
                     assignment.library, ": ", assignment.reason, "; info() lists any others"));
  }
}

std::optional<aotc_product> Products::at(size_t index) const {
  const std::scoped_lock lock(mutex_);
  if (index >= listed_.size()) return {};
  aotc_product product = listed_[index]->facts;
  product.library_runs = listed_[index]->libraryRuns;
  product.own_runs = listed_[index]->ownRuns;
  return product;
}

}  // namespace aotc::loader::cuda
