// The words that the summary, the page and the list of incompatibilities have in common. Only
// `printable` makes a text safe to show.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "diagnostics/inspect/subject.h"

namespace aotc::diagnostics::inspect {

/// With control characters, and bytes that are not UTF-8, spelled out as "\x1b".
std::string printable(std::string_view text);

/// Such as "1 launch" and "2 launches".
std::string counted(size_t count, std::string_view one, std::string_view several);

/// Such as "float32[s0, 3]" or "int64 scalar".
std::string typeOf(const format::Port& port);
std::string typeOf(const format::State& state);
std::string typeOf(const format::Parameter& parameter);

/// Such as "cuda" or "cpu, rank 1".
std::string nameOf(const format::Metadata& build);
/// Empty if it was not given.
std::string optionOf(const format::Metadata& build, std::string_view key);

/// The inputs in which a specialization differs from its entry point.
std::string sizesOf(const Routine& specialization);

struct Row {
  std::string label;
  std::string text;
};
using Rows = std::vector<Row>;

Rows rowsOf(const Subject& subject);
Rows rowsOf(const Subject& subject, const Build& build);
Rows signatureOf(const Routine& routine);
/// Its targets, and the totals of its kernels, arena and copies.
Rows totalsOf(const Routine& routine);
/// Each operator with its calls.
Rows foreignOperatorsOf(const Build& build);

/// The operators of the nodes, such as "linear, 2 add, gelu".
std::string operatorsOf(const Routine& routine, const format::Work& work);

/// Completes "it copies because". Empty if it does more than copy.
std::string_view causeOfCopy(const format::Work& work);

/// Whether it is for a GPU, and says who runs each kernel.
bool namesRunners(const Build& build);
/// The vendor library that is asked first, or "aotc".
std::string runnerOf(const format::Kernel& kernel);

/// The launches of one kernel that stand for the same operators.
struct KernelUse {
  const format::Kernel* kernel;
  std::string operators;
  std::vector<int> launches;
};
/// In the order of their first launches.
std::vector<KernelUse> kernelUsesOf(const Routine& routine);

}  // namespace aotc::diagnostics::inspect
