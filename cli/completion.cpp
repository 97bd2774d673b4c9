// The scripts are complete in themselves: no key press runs aotc.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/usage.h"

namespace aotc::cli {
namespace {

bool takesDirectory(const Parameter& parameter) { return parameter.placeholder == "DIR"; }

/// A placeholder such as MODEL.pt2 counts too.
bool takesFile(const Parameter& parameter) {
  constexpr auto kFiles =
      std::to_array<std::string_view>({"ARTIFACT", "FILE", "LIB", "OLD", "PATH"});
  return std::ranges::count(kFiles, parameter.placeholder) > 0 ||
         parameter.placeholder.find('.') != std::string::npos;
}

std::vector<std::string> namesOf(const Parameter& option) {
  if (option.shortName.empty()) return {option.longName};
  return {option.shortName, option.longName};
}

std::string spaced(const std::vector<std::string>& words) {
  return fmt::format("{}", fmt::join(words, " "));
}

std::string escape(std::string_view text, std::string_view special, std::string_view before = "\\",
                   std::string_view after = "") {
  std::string escaped;
  for (const char c : text) {
    const bool isSpecial = special.find(c) != std::string_view::npos;
    escaped += isSpecial ? fmt::format("{}{}{}", before, c, after) : std::string(1, c);
  }
  return escaped;
}

// bash

constexpr std::string_view kBash = R"sh(# bash completion for aotc
_aotc_offer() { mapfile -t COMPREPLY < <(compgen -W "$1" -- "$current"); }

_aotc() {
  local current=$2 previous=$3 command= word
  # bash cuts --option=value into three words.
  [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
  for word in "${COMP_WORDS[@]:1:COMP_CWORD - 1}"; do
    [[ $word == -* ]] || { command=$word; break; }
  done
  COMPREPLY=()
  case $command:$previous:$current in
)sh";

std::string bashValues(const Parameter& parameter) {
  if (takesFile(parameter)) return "compopt -o default";
  if (takesDirectory(parameter)) return "compopt -o dirnames";
  return parameter.choices.empty() ? ":" : "_aotc_offer '" + spaced(parameter.choices) + "'";
}

/// The first case that matches is taken.
std::string bashCases(const std::string& name, const Usage& usage) {
  std::string cases;
  std::vector<std::string> options;
  std::vector<std::string> commands;
  for (const Usage& command : usage.commands) commands.push_back(command.name);
  std::string otherwise = bashValues({.choices = commands});
  for (const Parameter& parameter : usage.parameters) {
    if (parameter.isPositional()) {
      otherwise = bashValues(parameter);
      continue;
    }
    options.push_back(parameter.longName);
    if (parameter.placeholder.empty()) continue;
    for (const std::string& option : namesOf(parameter)) {
      cases += fmt::format("    {}:{}:*) {} ;;\n", name, option, bashValues(parameter));
    }
  }
  cases += fmt::format("    {}:*:-*) {} ;;\n", name, bashValues({.choices = options}));
  return cases + fmt::format("    {}:*) {} ;;\n", name, otherwise);
}

std::string bashScript(const Usage& program) {
  std::string script = std::string(kBash) + bashCases("", program);
  for (const Usage& command : program.commands) script += bashCases(command.name, command);
  return script + "  esac\n}\n\ncomplete -F _aotc aotc\n";
}

// zsh

constexpr std::string_view kZsh = R"sh(#compdef aotc
_aotc() {{
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  local -a commands=({}
  )
  _arguments -C{} \
    ': :{{_describe command commands}}' '*:: :->arguments' && return
  [[ $state == arguments ]] || return
  case $words[1] in{}
  esac
}}

# It is either found in $fpath, or sourced.
if [[ $funcstack[1] == _aotc ]]; then _aotc "$@"; else compdef _aotc aotc; fi
)sh";

std::string zshQuote(std::string_view text) { return "'" + escape(text, "'", "'\\", "'") + "'"; }

std::string zshValues(const Parameter& parameter) {
  if (parameter.placeholder.empty()) return "";
  std::string action = parameter.choices.empty() ? " " : "(" + spaced(parameter.choices) + ")";
  if (takesFile(parameter)) action = "_files";
  if (takesDirectory(parameter)) action = "_files -/";
  return fmt::format(":{}:{}", parameter.placeholder, action);
}

std::string zshArguments(const Usage& usage, std::string_view indent) {
  std::string text;
  const auto add = [&](const std::string& specification) {
    text += fmt::format(" \\\n{}{}", indent, zshQuote(specification));
  };
  for (const Parameter& parameter : usage.parameters) {
    if (parameter.isPositional()) {
      add(zshValues(parameter));
      continue;
    }
    for (const std::string& name : namesOf(parameter)) {
      const char* joint = name == parameter.longName ? "=" : "+";
      add(fmt::format("{}{}{}[{}]{}", parameter.repeats ? "*" : "", name,
                      parameter.placeholder.empty() ? "" : joint, escape(parameter.help, "[]:\\"),
                      zshValues(parameter)));
    }
  }
  return text;
}

std::string zshScript(const Usage& program) {
  std::string commands;
  std::string cases;
  for (const Usage& command : program.commands) {
    commands += "\n    " + zshQuote(command.name + ':' + command.summary);
    cases +=
        fmt::format("\n    {}) _arguments -S{} ;;", command.name, zshArguments(command, "      "));
  }
  return fmt::format(kZsh, commands, zshArguments(program, "    "), cases);
}

// fish

std::string fishQuote(std::string_view text) { return "'" + escape(text, "'\\") + "'"; }

std::string fishLines(const std::string& condition, const Usage& usage) {
  const std::string start = "complete -c aotc -n " + fishQuote(condition);
  std::string text;
  for (const Usage& command : usage.commands) {
    text += fmt::format("{} -a {} -d {}\n", start, command.name, fishQuote(command.summary));
  }
  for (const Parameter& parameter : usage.parameters) {
    text += start;
    if (!parameter.shortName.empty()) text += " -s " + parameter.shortName.substr(1);
    if (!parameter.isPositional()) {
      text += " -l " + parameter.longName.substr(2) + " -d " + fishQuote(parameter.help);
      if (!parameter.placeholder.empty()) text += takesFile(parameter) ? " -r" : " -x";
    }
    if (takesFile(parameter)) text += " -F";
    if (takesDirectory(parameter)) text += " -a '(__fish_complete_directories)'";
    if (!parameter.choices.empty()) text += " -a " + fishQuote(spaced(parameter.choices));
    text += '\n';
  }
  return text;
}

std::string fishScript(const Usage& program) {
  std::string script = "# fish completion for aotc\ncomplete -c aotc -f\n";
  script += fishLines("__fish_use_subcommand", program);
  for (const Usage& command : program.commands) {
    script += fishLines("__fish_seen_subcommand_from " + command.name, command);
  }
  return script;
}

}  // namespace

std::string completionScript(std::string_view shell, const Usage& program) {
  if (shell == "bash") return bashScript(program);
  return shell == "zsh" ? zshScript(program) : fishScript(program);
}

}  // namespace aotc::cli
