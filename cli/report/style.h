#pragma once

namespace relight::report {

inline constexpr char kStyle[] = R"css(
:root { --ink: #1c2430; --faint: #5d6878; --rule: #dde2e9; --paper: #fff; --tile: #f3f5f8 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaf0; --faint: #9aa5b5; --rule: #39414d; --paper: #161a20; --tile: #222831 }
}
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 960px; margin: 20px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 }
h2 { font-size: 16px; margin: 24px 0 8px }
h3 { font-size: 14px; margin: 0 }
p { margin: 3px 0; unicode-bidi: plaintext }
small, th { color: var(--faint); font-weight: normal }
code { font-size: 13px }
.tiles { display: flex; flex-wrap: wrap; gap: 8px; margin-top: 14px }
.tiles div { flex: 1 1 auto; background: var(--tile); border-radius: 6px; padding: 8px 12px }
.tiles b { display: block; font-size: 17px }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 12px 20px }
table { border-collapse: collapse; width: 100% }
td { padding: 2px 12px 2px 0; white-space: nowrap }
td:last-child { width: 100% }
i { display: block; height: 12px; min-width: 3px; border-radius: 2px; background: var(--hue) }
article { border-top: 1px solid var(--rule); padding: 8px 0 }
svg { width: 100%; display: block }
.charts svg { max-width: 560px }
text { font-size: 12px; fill: var(--faint) }
.number text { fill: #fff }
path { fill: var(--hue, none); stroke-linecap: round; stroke-linejoin: round }
.a0 { --hue: #2f7bc4 } .a1 { --hue: #e69f00 } .a2 { --hue: #8793a3 } .a3, .fault { --hue: #d1453b }
.a4 { --hue: #8e5bb5 } .a5 { --hue: #a8703a } .a6 { --hue: #56616f } .save { --hue: #1b9a72 }
.gap { stroke: var(--paper) }
.axis { stroke: var(--rule) }
.kept { stroke: #2f7bc4; stroke-width: 1.5 }
.undone { stroke: #e69f00; stroke-width: 3 }
.rollback { stroke: #d1453b; stroke-dasharray: 3 4 }
)css";

}  // namespace relight::report
