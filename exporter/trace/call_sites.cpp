#include "exporter/trace/call_sites.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <sstream>
#include "support/error.h"
#include "support/file.h"
#include "support/process.h"

namespace aotc::exporter {
namespace {

/// A traceback's lines for each address, which may stand for several inlined calls.
using Frames = std::map<void*, std::string>;
/// By binary, each address with the place of its call in that file.
using Places = std::map<std::string, std::map<uintptr_t, void*>>;

bool mentionsAny(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

bool isTorchsOrOurs(const std::string& file, const std::string& function) {
  return mentionsAny(file, {"/include/ATen/", "/include/c10/", "/include/torch/", "/include/c++/",
                            "/aotc/trace.h"}) ||
         std::ranges::any_of(std::array{"at::", "c10::", "torch::", "std::"},
                             [&](const char* space) { return function.starts_with(space); });
}

std::string sourceLine(const std::string& path, int number) {
  std::ifstream file(path);
  std::string line;
  while (number > 0 && std::getline(file, line)) --number;
  return number == 0 ? line.erase(0, line.find_first_not_of(" \t")) : "";
}

std::string frameText(const std::string& file, int line, const std::string& function) {
  const std::string code = line > 0 ? sourceLine(file, line) : "";
  return "  File \"" + file + "\", line " + std::to_string(line) + ", in " + function + "\n" +
         (code.empty() ? "" : "    " + code + "\n");
}

void locate(void* address, Places& places, Frames& frames) {
  Dl_info info{};
  link_map* binary = nullptr;
  if (!frames.emplace(address, "").second ||
      dladdr1(address, &info, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP) == 0) {
    return;
  }
  std::error_code ignored;
  const std::filesystem::path path = *binary->l_name != '\0'
                                         ? binary->l_name
                                         : std::filesystem::read_symlink("/proc/self/exe", ignored);
  if (mentionsAny(path.filename().string(), {"libtorch", "libc10", "libaotc_torch"})) return;
  frames[address] = frameText(path, 0, info.dli_sname != nullptr ? info.dli_sname : "??");
  places[path][reinterpret_cast<uintptr_t>(address) - 1 - binary->l_addr] = address;
}

/// Nothing if it cannot be run, since a trace can do without its source lines.
std::string outputOf(const std::vector<std::string>& words) {
  const support::Descriptor output(memfd_create("aotc-addr2line", MFD_CLOEXEC));
  const support::Descriptor discarded(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!output.valid()) return "";
  try {
    support::Process(words, {.output = output.get(), .errors = discarded.get()}).wait();
    return std::string(support::textOf(contentsOf(output, support::FileAccess::Map).bytes()));
  } catch (const support::Error&) {
    return "";
  }
}

/// addr2line prints each address, and then a function and a place for each call, innermost first.
void resolve(const std::string& binary, const std::map<uintptr_t, void*>& places, Frames& frames) {
  constexpr size_t kAtOnce = 4096;
  for (auto next = places.begin(); next != places.end();) {
    std::vector<std::string> words = {"addr2line", "-afiC", "-e", binary};
    for (size_t n = 0; n < kAtOnce && next != places.end(); ++n) {
      words.push_back((std::ostringstream() << "0x" << std::hex << next++->first).str());
    }
    std::istringstream lines(outputOf(words));
    std::string* frame = nullptr;
    for (std::string function, place; std::getline(lines, function);) {
      if (function.starts_with("0x")) {
        frame = &frames[places.at(std::stoull(function, nullptr, 16))];
        frame->clear();
      } else if (frame != nullptr && std::getline(lines, place)) {
        const size_t colon = place.rfind(':');
        const int line = std::atoi(place.c_str() + colon + 1);
        const std::string file = line > 0 ? place.substr(0, colon) : binary;
        if (!isTorchsOrOurs(file, function)) frame->insert(0, frameText(file, line, function));
      }
    }
  }
}

std::span<void* const> inside(const CallStack& stack, const CallStack& root) {
  const auto shared = std::mismatch(stack.rbegin(), stack.rend(), root.rbegin(), root.rend()).first;
  return {stack.begin(), shared.base()};
}

}  // namespace

CallStack currentCallStack() {
  constexpr int kDeepest = 256;
  CallStack stack(kDeepest);
  stack.resize(backtrace(stack.data(), kDeepest));
  stack.shrink_to_fit();
  return stack;
}

std::vector<std::string> describeCallStacks(const std::vector<CallStack>& stacks,
                                            const CallStack& root) {
  Places places;
  Frames frames;
  for (const CallStack& stack : stacks) {
    for (void* address : inside(stack, root)) locate(address, places, frames);
  }
  for (const auto& [binary, addresses] : places) resolve(binary, addresses, frames);
  std::vector<std::string> texts;
  for (const CallStack& stack : stacks) {
    std::string& text = texts.emplace_back();
    for (void* address : inside(stack, root)) text.insert(0, frames[address]);
  }
  return texts;
}

}  // namespace aotc::exporter
