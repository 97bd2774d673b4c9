#pragma once

#include <string_view>

namespace aotc::diagnostics::inspect {

/// The window itself never scrolls, so following a link moves only the pane that it leads to. What
/// is linked to the selection gets `--linked: 1` from rules that page.cpp adds.
inline constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --paper: #fff; --panel: #f5f6f8; --ink: #1c2128; --faint: #5c6672; --rule: #d8dce2;
  --link: #0b5cad; --mark: 255 196 0;
}
@media (prefers-color-scheme: dark) {
  :root {
    --paper: #15181d; --panel: #1d2128; --ink: #e3e7ec; --faint: #9aa4b0; --rule: #343a44;
    --link: #7ab7ff;
  }
}
.product { --kind: #4285d6; }
.attention { --kind: #a068d0; }
.loop { --kind: #35a583; }
.copy { --kind: #e0783c; }
.foreign { --kind: #d04a6a; }

* { box-sizing: border-box; }
body {
  display: flex; height: 100vh; margin: 0; background: var(--paper); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere;
}
h1 { margin: 0 0 12px; font-size: 20px; }
h2 { margin: 0; font-size: 16px; }
h3 { margin: 0; padding: 6px 16px; border-bottom: 1px solid var(--rule); font-size: 14px; }
h4 { margin: 0; padding: 10px 16px 2px; }
p { margin: 0; }
a { color: var(--link); text-decoration: none; }
a:hover { text-decoration: underline; }
code, dd, h4, .links, table { font: 12.5px/1.5 ui-monospace, "DejaVu Sans Mono", monospace; }
h4 { font-weight: bold; }
small, dt, summary { color: var(--faint); font-size: 12.5px; font-weight: normal; }

aside { flex: 0 0 384px; overflow: auto; padding: 16px; background: var(--panel); }
aside:last-child { flex: 1; }
aside h2 { margin-top: 16px; }
dl { display: grid; grid-template-columns: 76px 1fr; gap: 0 8px; margin: 6px 0; }
dd { margin: 0; }

main { flex: 1; min-width: 0; overflow: auto; border-left: 1px solid var(--rule); }
section { display: flex; flex-direction: column; height: 100%; }
@supports selector(:has(a)) {
  main:has(:target) section:not(:target, :has(:target)),
  main:not(:has(:target)) section + section { display: none; }
}
header { padding: 16px 16px 0; }
.legend { float: right; }
.legend span { margin-left: 10px; padding-left: 5px; border-left: 12px solid var(--kind); }
figure { flex: 0 0 30%; margin: 0; padding: 14px 24px 28px 80px; min-height: 0; }
svg { display: block; width: 100%; height: 100%; overflow: visible; }
svg line { stroke: var(--rule); }
svg text { fill: var(--faint); font-size: 11px; text-anchor: middle; }
svg .bytes { text-anchor: end; dominant-baseline: middle; }
rect { fill: var(--kind); stroke: var(--paper); stroke-width: .4; }
section:has(:target) rect { opacity: calc(.25 + .75 * var(--linked, 0)); }

.panes { display: flex; flex: 1; min-height: 0; margin-top: 8px; border-top: 1px solid var(--rule); }
.pane { display: flex; flex: 1; flex-direction: column; min-width: 0; }
.pane + .pane { border-left: 1px solid var(--rule); }
.list { overflow: auto; }
.line, .kernel { scroll-margin-top: 40px; background: rgb(var(--mark) / calc(.2 * var(--linked, 0))); }
.line:target, .kernel:target { outline: 2px solid rgb(var(--mark)); outline-offset: -2px; }
.line { display: grid; grid-template-columns: 40px 1fr; gap: 0 10px; padding: 3px 16px; }
.line > a { color: inherit; }
.line > :first-child { color: var(--faint); text-align: right; }
.line > :last-child { grid-column: 2; }
.links a { display: inline-block; margin-right: 10px; }
.line .links a { padding-left: 4px; line-height: 1.15; border-left: 4px solid var(--kind); }
.kernel {
  padding: 6px 16px 6px 12px; border-bottom: 1px solid var(--rule);
  border-left: 4px solid var(--kind);
}
summary { cursor: pointer; }
td { padding: 0 10px 0 0; vertical-align: top; }
td:first-child { color: var(--faint); text-align: right; white-space: nowrap; }

@media print, (max-width: 900px) {
  body, section, .panes { display: block; height: auto; }
  figure { height: 240px; }
}
)css";

}  // namespace aotc::diagnostics::inspect
