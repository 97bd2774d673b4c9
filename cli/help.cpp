#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/usage.h"

namespace aotc::cli {
namespace {

constexpr size_t kWidth = 80;

class Page {
 public:
  explicit Page(bool inColour) : inColour_(inColour) {}

  std::string text() && { return std::move(text_); }
  void add(std::string_view text) { text_ += text; }
  void addHeading(std::string_view title) { text_ += '\n' + bold(title); }

  /// A term, and beside it from `column` on, words that are wrapped.
  void addRow(const std::string& term, const std::string& words, size_t column) {
    text_ += "\n  " + term;
    size_t used = 2 + term.size();
    bool isFirst = true;
    std::istringstream stream(words);
    for (std::string word; stream >> word; isFirst = false) {
      if (isFirst ? used + 2 > column : used + 1 + word.size() > kWidth) {
        text_ += '\n';
        used = 0;
      }
      const size_t gap = used < column ? column - used : 1;
      text_.append(gap, ' ') += word;
      used += gap + word.size();
    }
  }

 private:
  std::string bold(std::string_view text) const {
    return inColour_ ? fmt::format("\033[1m{}\033[0m", text) : std::string(text);
  }

  bool inColour_;
  std::string text_;
};

std::string termFor(const Parameter& parameter) {
  if (parameter.isPositional()) return parameter.placeholder;
  return fmt::format("{}{}{}{}", parameter.shortName.empty() ? "" : parameter.shortName + ", ",
                     parameter.longName, parameter.placeholder.empty() ? "" : " ",
                     parameter.placeholder);
}

std::string describe(const Parameter& parameter) {
  std::string text = parameter.help;
  if (!parameter.choices.empty()) text += fmt::format(": {}", fmt::join(parameter.choices, " | "));
  if (!parameter.defaultValue.empty()) text += "; by default " + parameter.defaultValue;
  if (parameter.repeats) text += "; may be repeated";
  return text;
}

}  // namespace

std::string synopsisOf(const Usage& usage) {
  if (!usage.commands.empty()) return usage.name + " COMMAND [OPTIONS]";
  std::string text = "aotc " + usage.name;
  for (const Parameter& parameter : usage.parameters) {
    if (parameter.isPositional()) text += ' ' + parameter.placeholder;
  }
  return text + " [OPTIONS]";
}

std::string helpFor(const Usage& usage, bool inColour) {
  const size_t column = usage.commands.empty() ? 26 : 17;
  Page page(inColour);
  page.add(usage.summary + ".\n");
  page.addHeading("Usage:");
  page.add(fmt::format(" {}\n", synopsisOf(usage)));
  if (!usage.commands.empty()) {
    page.addHeading("Commands:");
    for (const Usage& command : usage.commands) page.addRow(command.name, command.summary, column);
    page.add("\n");
  }
  for (const bool positional : {true, false}) {
    if (std::ranges::count(usage.parameters, positional, &Parameter::isPositional) == 0) continue;
    page.addHeading(positional ? "Arguments:" : "Options:");
    for (const Parameter& parameter : usage.parameters) {
      if (parameter.isPositional() != positional) continue;
      page.addRow(termFor(parameter), describe(parameter), column);
    }
    page.add("\n");
  }
  page.addHeading("Examples:");
  page.add(usage.examples + '\n');
  return std::move(page).text();
}

}  // namespace aotc::cli
