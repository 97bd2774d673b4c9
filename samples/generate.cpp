// Continues several prompts at once, greedily. Each has a thread and a session, and so a KV cache,
// of its own, and all share one copy of the weights.
//
//   generate smollm2.so 64 504,3575,282,4649,314 6403,1980,253,655
//
// Prompts and results are token ids. The bundle's tokenizer is `model.file("tokenizer.json")`.
#include <aotc/artifact.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Tokens = std::vector<int64_t>;

int64_t parseNumber(const std::string& text) {
  const bool isNumber = !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
  if (!isNumber || text.size() > 18) throw std::runtime_error("'" + text + "' is not a number");
  return std::stoll(text);
}

Tokens parseTokens(const std::string& text) {
  Tokens tokens;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) tokens.push_back(parseNumber(item));
  return tokens;
}

/// Appends `tokens` to the session's cache at `position`, and returns the likeliest next one.
int64_t feed(const aotc::Session& session, const std::string& entry, const Tokens& tokens,
             int64_t position) {
  const auto count = static_cast<int64_t>(tokens.size());
  const aotc::Outputs outputs = session.run(
      entry, {aotc::Tensor::view(tokens.data(), {1, count}), aotc::Tensor::view(&position, {1})});
  const aotc::Tensor& logits = outputs["logits"];
  const float* end = logits.data<float>() + logits.numel();
  const float* last = end - logits.shape()[2];
  return std::max_element(last, end) - last;
}

Tokens generate(const aotc::Session& session, const Tokens& prompt, size_t count) {
  Tokens made;
  if (count > 0) made.push_back(feed(session, "prefill", prompt, 0));
  while (made.size() < count) {
    const auto position = static_cast<int64_t>(prompt.size() + made.size() - 1);
    made.push_back(feed(session, "decode", {made.back()}, position));
  }
  return made;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate BUNDLE COUNT TOKEN,TOKEN,... [TOKEN,TOKEN,...]...\n";
    return 2;
  }
  try {
    const auto model = aotc::CompiledArtifact::load(argv[1]);
    const auto count = static_cast<size_t>(parseNumber(argv[2]));
    std::vector<std::future<Tokens>> results;
    for (int i = 3; i < argc; ++i) {
      results.push_back(
          std::async(std::launch::async, generate, model.session(), parseTokens(argv[i]), count));
    }
    for (std::future<Tokens>& result : results) {
      const char* separator = "";
      for (const int64_t token : result.get()) std::cout << std::exchange(separator, ",") << token;
      std::cout << '\n' << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
