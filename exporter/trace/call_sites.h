// Where in a C++ program each operator was called.
#pragma once

#include <string>
#include <vector>

namespace aotc::exporter {

/// Return addresses, innermost first.
using CallStack = std::vector<void*>;

CallStack currentCallStack();

/// Each stack as a Python traceback, with only the frames of the user's code that are inside
/// `root`. Lines come from `addr2line` and debug information; without either, a frame has its
/// binary's name and line 0.
std::vector<std::string> describeCallStacks(const std::vector<CallStack>& stacks,
                                            const CallStack& root);

}  // namespace aotc::exporter
