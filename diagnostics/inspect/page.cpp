// Ids and classes are made of numbers, so the model's own text only ever stands between tags.
#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "diagnostics/inspect/html.h"
#include "diagnostics/inspect/layers.h"
#include "diagnostics/inspect/memory_chart.h"
#include "diagnostics/inspect/page_style.h"
#include "diagnostics/inspect/views.h"
#include "diagnostics/units.h"

namespace aotc::diagnostics::inspect {
namespace {

/// A line of the model's source. Without source information, `code` is a module's path.
struct Place {
  std::string file;
  int64_t number = 0;
  std::string code;

  auto operator<=>(const Place&) const = default;
};

/// From such as "model.py:41: y = table[ids]".
Place placeOf(const Routine& routine, const format::Node& node) {
  const std::string& source = routine.text(node.source());
  for (size_t at = 0; (at = source.find(':', at)) != std::string::npos;) {
    Place place{source.substr(0, at++)};
    const char* end = source.data() + source.size();
    const auto [stop, error] = std::from_chars(source.data() + at, end, place.number);
    if (error != std::errc() || (stop != end && *stop != ':')) continue;
    place.code.assign(stop + std::min<ptrdiff_t>(end - stop, 2), end);
    return place;
  }
  const std::string& module = routine.text(node.module());
  return {.code = !source.empty() ? source : module.empty() ? "(the model itself)" : module};
}

std::string_view kindOf(const format::Kernel& kernel, const format::Work& work) {
  if (work.copy() != format::Work::NOT_A_COPY) return "copy";
  if (kernel.name().starts_with("attention")) return "attention";
  for (const char* loop : {"loop", "reduce", "scan", "argsort"}) {
    if (kernel.name().starts_with(loop)) return "loop";
  }
  return "product";
}

std::string titleOf(const Subject& subject, const Build& build, const Routine& routine) {
  std::string title = routine.entry->name();
  if (subject.builds.size() > 1) title += " on " + nameOf(*build.metadata);
  return routine.general == nullptr ? title : title + ", for " + sizesOf(routine);
}

Html listOf(const Rows& rows) {
  Html html;
  if (rows.empty()) return html;
  html.add("<dl>");
  for (const Row& row : rows) html.add("<dt>{}</dt><dd>{}</dd>\n", row.label, row.text);
  return html.add("</dl>");
}

Html layersOf(const Routine& routine) {
  Html html;
  if (!hasNarrowLayers(routine.provenance)) return html;
  html.add("<details open><summary>{}, as weights x activations</summary><table>",
           counted(routine.provenance.layers_size(), "layer", "layers"));
  for (const auto& [name, layer, count] : groupLayers(routine.provenance))
    html.add("<tr><td>{}</td><td>{}</td></tr>\n", precisionOf(*layer), name);
  return html.add("</table></details>");
}

/// A routine's memory plan, source lines and kernels.
class Section {
 public:
  Section(std::string id, const Build& build, const Routine& routine)
      : id_(std::move(id)), routine_(routine), links_(routine.entry->launches_size()) {
    for (const format::Node& node : routine.provenance.nodes())
      lineOf_.push_back(&*lines_.try_emplace(placeOf(routine, node)).first);
    for (int count = 0; auto& [place, line] : lines_) line.id = fmt::format("{}s{}", id_, count++);
    for (const KernelUse& use : kernelUsesOf(routine)) addKernel(use);
    for (const format::ForeignWork& work : routine.provenance.foreign_calls()) {
      const format::ForeignCall& call =
          build.metadata->foreign_calls(static_cast<int>(work.call()));
      const auto& op = build.metadata->foreign_operators(static_cast<int>(call.callee()));
      Card& card = addCard(op.name(), "foreign");
      card.note = "supplied by the host";
      card.body.add("<p><code>{}</code></p>", op.schema());
      for (const uint32_t node : work.nodes()) link(node);
    }
  }

  /// Selectors for whatever is linked to the selection. Each has the id of that as a class.
  void addSelectors(std::vector<std::string>& selectors) const {
    const auto add = [&](const std::string& id) {
      selectors.push_back(fmt::format("#{0}:has(#{1}:target) .{1}", id_, id));
    };
    for (const auto& [place, line] : lines_) add(line.id);
    for (const Card& card : cards_) add(card.id);
  }

  Html draw(const std::string& title) const {
    Html html;
    html.add("<section id=\"{}\"><header>", id_);
    html.add(R"(<small class="legend"><span class="product">product</span>)"
             R"(<span class="attention">attention</span><span class="loop">loop</span>)"
             R"(<span class="copy">copy</span></small><h2>{}</h2>)",
             title);
    if (routine_.provenance.buffers().empty() || links_.empty()) {
      html.add("<small>No launch needs the arena.</small></header>\n");
    } else {
      html.add(
          "<small>The arena by launch, at the example's sizes: {}, of which at most {} is in "
          "use. Each box is a buffer.</small></header>\n<figure>{}</figure>\n",
          formatBytes(routine_.entry->example_arena_bytes()), formatBytes(peakBytes(routine_)),
          drawMemoryPlan(routine_, links_));
    }
    return html.add(R"(<div class="panes">)"
                    R"(<div class="pane"><h3>Source</h3><div class="list">{}</div></div>)"
                    R"(<div class="pane"><h3>Kernels</h3><div class="list">{}</div></div>)"
                    "</div></section>\n",
                    drawLines(), drawCards());
  }

 private:
  struct Line {
    std::string id;
    std::set<size_t> cards;
  };
  using Lines = std::map<Place, Line>;

  /// A use of a kernel, or a foreign call.
  struct Card {
    std::string id;
    std::string name;
    std::string_view kind;
    std::string note;
    Html body;
    Html launches;
    std::vector<const Lines::value_type*> lines;
  };

  Card& addCard(const std::string& name, std::string_view kind) {
    return cards_.emplace_back(Card{fmt::format("{}k{}", id_, cards_.size()), name, kind});
  }

  /// Links the last card with the node's line, and returns the id of that.
  const std::string& link(uint32_t node) {
    Lines::value_type& line = *lineOf_[node];
    if (line.second.cards.insert(cards_.size() - 1).second) cards_.back().lines.push_back(&line);
    return line.second.id;
  }

  void addKernel(const KernelUse& use) {
    const format::Work& first = routine_.provenance.launches(use.launches[0]);
    Card& card = addCard(use.kernel->name(), kindOf(*use.kernel, first));
    card.note = use.kernel->extents();
    if (!use.kernel->library().empty()) card.note += ", run by " + runnerOf(*use.kernel);
    card.body.add("<p>{}</p>", use.operators);
    std::map<std::string_view, uint64_t> copies;
    Html rows;
    for (const int launch : use.launches) {
      const format::Work& work = routine_.provenance.launches(launch);
      if (work.copy() != format::Work::NOT_A_COPY) copies[causeOfCopy(work)] += work.copied_bytes();
      std::set<std::string> classes = {card.id, std::string(card.kind)};
      Html nodes;
      for (const uint32_t node : work.nodes()) {
        const std::string& line = link(node);
        classes.insert(line);
        nodes.add(R"(<a href="#{}">{}</a> )", line, routine_.node(node).name());
      }
      links_[launch] = {card.id, fmt::format("{}", fmt::join(classes, " "))};
      rows.add("<tr><td>{}</td><td>{} {}</td></tr>\n", launch,
               routine_.entry->launches(launch).module(), nodes);
    }
    for (const auto& [cause, bytes] : copies)
      card.body.add("<p><small>Copies {}, because {}.</small></p>", formatBytes(bytes), cause);
    card.launches.add("<details><summary>{}</summary><table>{}</table></details>",
                      counted(use.launches.size(), "launch", "launches"), rows);
  }

  Html drawLines() const {
    Html html;
    const std::string* file = nullptr;
    for (const auto& [place, line] : lines_) {
      if (file == nullptr || *file != place.file)
        html.add("<h4>{}</h4>\n", place.file.empty() ? "By module" : place.file);
      file = &place.file;
      std::string classes = "line " + line.id;
      Html links;
      for (const size_t position : line.cards) {
        const Card& card = cards_[position];
        classes += " " + card.id;
        links.add(R"(<a class="{}" href="#{}">{}</a>)", card.kind, card.id, card.name);
      }
      if (line.cards.empty()) links.add("<small>no kernel of its own</small>");
      html.add(R"(<div class="{0}" id="{1}"><a href="#{1}"><code>{2}</code></a>)"
               R"(<a href="#{1}"><code>{3}</code></a><p class="links">{4}</p></div>)"
               "\n",
               classes, line.id, place.file.empty() ? "" : std::to_string(place.number), place.code,
               links);
    }
    return html;
  }

  Html drawCards() const {
    Html html;
    for (const Card& card : cards_) {
      std::string classes = fmt::format("kernel {} {}", card.kind, card.id);
      Html links;
      for (const auto* line : card.lines) {
        const Place& place = line->first;
        classes += " " + line->second.id;
        links.add(R"(<a href="#{}">{}</a>)", line->second.id,
                  place.file.empty() ? place.code : fmt::format("{}:{}", place.file, place.number));
      }
      html.add(R"(<div class="{0}" id="{1}"><a href="#{1}"><b>{2}</b></a> <small>{3}</small>)"
               R"({4}<p class="links">{5}</p>{6}</div>)"
               "\n",
               classes, card.id, card.name, card.note, card.body, links, card.launches);
    }
    return html;
  }

  std::string id_;
  const Routine& routine_;
  Lines lines_;
  /// By node.
  std::vector<Lines::value_type*> lineOf_;
  std::vector<Card> cards_;
  /// By launch.
  std::vector<LaunchLink> links_;
};

}  // namespace

std::string pageOf(const Subject& subject) {
  Html side;
  Html sections;
  std::vector<std::string> selectors;
  side.add("<h1>{}</h1>{}", subject.name, listOf(rowsOf(subject)));
  for (int count = 0; const Build& build : subject.builds) {
    for (const Routine& routine : build.routines) {
      const std::string title = titleOf(subject, build, routine);
      if (!subject.compiles()) {
        side.add("<h2>{}</h2>{}", title, listOf(signatureOf(routine)));
        continue;
      }
      const std::string id = fmt::format("r{}", count++);
      Rows rows = routine.general == nullptr ? signatureOf(routine) : Rows();
      std::ranges::move(totalsOf(routine), std::back_inserter(rows));
      side.add(R"(<h2><a href="#{}">{}</a></h2>{})", id, title, listOf(rows));
      if (routine.general == nullptr) side.add("{}", layersOf(routine));
      const Section section(id, build, routine);
      section.addSelectors(selectors);
      sections.add("{}", section.draw(title));
    }
    Rows rows = rowsOf(subject, build);
    std::ranges::move(foreignOperatorsOf(build), std::back_inserter(rows));
    if (!rows.empty()) side.add("<h2>Build</h2>{}", listOf(rows));
  }

  Html body;
  body.add("<title>{} - aotc inspect</title>\n</head>\n<body>\n<aside>{}</aside>\n", subject.name,
           side);
  if (subject.compiles()) body.add("<main>{}</main>\n", sections);
  // A browser limits the number of selectors in one rule.
  std::string rules;
  for (const std::string& selector : selectors) rules += selector + " { --linked: 1; }\n";
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>{}{}</style>
{}</body>
</html>
)",
                     kPageStyle, rules, body.markup());
}

}  // namespace aotc::diagnostics::inspect
