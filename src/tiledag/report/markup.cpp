#include <tiledag/report/markup.h>

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace tiledag::detail::report {
namespace {

/// The bytes of the character at the front, or 0 if XML has no such character.
size_t character_length(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80)
    return (first >= ' ' && first != 0x7f) || first == '\t' || first == '\n' ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = first & 0x7f >> length;
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  const bool exists = code >= kLeast[length] && code <= 0x10ffff && (code | 1) != 0xffff;
  return exists && !is_surrogate ? length : 0;
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  safe.reserve(text.size());
  while (!text.empty()) {
    const size_t length = character_length(text);
    switch (text[0]) {
      case '&': safe += "&amp;"; break;
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += length == 0 ? "\xef\xbf\xbd" : text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return safe;
}

std::string grouped(int64_t number) {
  std::string text = std::to_string(number);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string counted(int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string with_prefix(double value, std::string_view unit) {
  constexpr const char* kPrefixes[] = {"p", "n", "µ", "m", "", "k", "M", "G", "T", "P", "E"};
  constexpr int kNone = 4;
  const int thousands =
      value > 0 ? static_cast<int>(std::floor(std::log10(value / 0.9995) / 3)) : 0;
  const int step = std::clamp(thousands, -kNone, 6);
  return fmt::format("{:.3g} {}{}", value / std::pow(1000, step), kPrefixes[step + kNone], unit);
}

const std::string_view kPageStyle = R"css(
:root { --ink: #1c2430; --soft: #5a6676; --rule: #dde2e9; --wash: #f6f7f9; --blue: #2563c9;
  --mark: #ffe9a8; --edge: #e08a00; --mono: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body { margin: 0; height: 100vh; display: flex; flex-direction: column; color: var(--ink);
  background: #fff; font: 13px/1.45 system-ui, "Segoe UI", "DejaVu Sans", sans-serif; }
header { display: flex; gap: 16px; align-items: baseline; padding: 11px 16px; color: #fff; background: var(--ink); }
h1 { margin: 0; font-size: 17px; max-width: 40%; }
header code { flex: 1; color: #c3ccd9; font: 12px var(--mono); }
header span { color: #8f9bad; white-space: nowrap; }
h1, header code, #chosen { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
main { flex: 1; min-height: 0; display: grid; grid-template-columns: minmax(280px, var(--graph, 3fr)) minmax(400px, 5fr) 400px; }
section { display: flex; flex-direction: column; min-width: 0; min-height: 0; border-right: 1px solid var(--rule); }
.bar { display: flex; flex: none; gap: 2px; align-items: center; height: 38px; padding: 0 10px;
  background: var(--wash); border-bottom: 1px solid var(--rule); overflow-x: auto; }
.bar > span { flex: 1; color: var(--soft); }
.pane { flex: 1; overflow: auto; position: relative; }
button { font: inherit; color: var(--soft); background: none; border: 0; border-radius: 6px;
  padding: 4px 9px; cursor: pointer; white-space: nowrap; }
button:hover { background: #e7ebf0; }
button[aria-pressed=true] { color: #fff; background: var(--blue); }
button b:not(:empty) { margin-left: 6px; padding: 0 5px; border-radius: 8px; font-size: 11px;
  color: var(--ink); background: var(--mark); }

#graph { display: flex; cursor: grab; user-select: none; }
#graph svg { margin: auto; flex: none; }
#graph .node { cursor: pointer; }
#graph .node:hover rect { stroke-width: 2; }
#graph .node.on rect { fill: var(--mark); stroke: var(--edge); stroke-width: 2; }
#graph path.on { stroke: var(--edge); stroke-width: 2; opacity: 1; }
#chosen { flex: none; padding: 8px 12px; color: var(--soft); background: var(--wash);
  border-top: 1px solid var(--rule); white-space: normal; max-height: 80px; }

.listing h2 { margin: 0; padding: 6px 14px; position: sticky; top: 0; left: 0; z-index: 1; font-size: 12px;
  background: #fff; border-bottom: 1px solid var(--rule); }
pre { margin: 8px 0; width: max-content; min-width: 100%; font: 12px/18px var(--mono); counter-reset: line; }
pre span { display: block; padding-right: 14px; }
pre span::before { counter-increment: line; content: counter(line); display: inline-block; width: 52px;
  padding-right: 9px; margin-right: 9px; text-align: right; color: #a3adbb; border-right: 3px solid transparent; }
pre span[data-n] { cursor: pointer; }
pre span[data-n]::before { border-color: #cfdcf3; }
pre span[data-n]:hover { background: var(--wash); }
pre span.on, pre span.on:hover, tr.on { background: var(--mark); }
pre span.on::before { border-color: var(--edge); color: var(--soft); }
pre span.quiet { color: #6b7788; }
.note { margin: 14px; padding: 10px 12px; border-radius: 6px; background: #fbf3e2; white-space: pre-wrap; }

article { padding: 12px 16px; border-bottom: 1px solid var(--rule); overflow-wrap: anywhere; }
article h2 { margin: 0; font-size: 15px; }
article h2 small { margin-left: 6px; font-size: 12px; font-weight: normal; color: var(--soft); }
h3 { margin: 14px 0 3px; font-size: 11px; letter-spacing: .06em; text-transform: uppercase; color: var(--soft); }
p { margin: 3px 0 8px; }
table { width: 100%; border-collapse: collapse; font-size: 12px; }
th, td { padding: 1px 8px 1px 0; text-align: left; vertical-align: top; }
th { font-weight: normal; color: var(--soft); min-width: 92px; }
tr[data-n] { cursor: pointer; }
tr[data-n] th { font-family: var(--mono); color: var(--ink); }
summary { margin-top: 8px; cursor: pointer; color: var(--blue); }
figure { margin: 0; }
figure svg { display: block; width: 100%; max-width: 380px; }
figure text { font-size: 10px; fill: var(--soft); }
figcaption { font-size: 11.5px; color: var(--soft); }
figcaption b { color: var(--ink); }
.tiles rect { stroke: #fff; stroke-width: 1.2; }
.tiles .tile { fill: #dbe5f5; }
.tiles .tile.first, .tiles .vector { fill: #8fb2ea; }
.tiles .vector.first, .tiles .lane { fill: var(--blue); }
.tiles circle { fill: #98a3b3; }
.tiles path { fill: none; stroke: #6b7788; stroke-width: .7; stroke-dasharray: 2 2; }
.roofline .grid { stroke: var(--rule); }
.roofline .roof { fill: #2563c914; stroke: var(--blue); stroke-width: 1.2; }
.roofline path.step { stroke: var(--edge); stroke-dasharray: 3 2; }
.roofline text.step { fill: #a86400; }
.roofline circle { fill: #fff; stroke: var(--edge); stroke-width: 2; }

@media (max-width: 1080px) {
  body { height: auto; }
  main { grid-template-columns: minmax(0, 1fr); }
  section { max-height: 85vh; border-bottom: 1px solid var(--rule); }
}
)css";

const std::string_view kPageScript = R"js(
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const graph = document.getElementById("graph");
const picture = graph.querySelector("svg");
const code = document.getElementById("code");
const chosen = document.getElementById("chosen");
const hint = chosen.textContent;

function markedLines() {
  return all(".listing:not([hidden]) .on", code);
}

function reveal(pane, element) {
  if (!element) return;
  const outer = pane.getBoundingClientRect(), inner = element.getBoundingClientRect();
  if (inner.top < outer.top + 30 || inner.bottom > outer.bottom)
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  if (pane === graph && (inner.left < outer.left || inner.right > outer.right))
    pane.scrollLeft += inner.left - outer.left - outer.width / 2;
}

function showStage(stage) {
  const side = document.querySelector(`button[data-stage="${stage}"]`).dataset.side;
  for (const button of all("button[data-stage]"))
    button.setAttribute("aria-pressed", button.dataset.stage === stage);
  for (const button of all("button[data-opens]"))
    button.setAttribute("aria-pressed", button.dataset.side === side);
  for (const listing of all(".listing")) listing.hidden = listing.id !== stage;
  for (const plan of all(".plan")) plan.hidden = plan.id !== side;
  code.scrollTo(0, 0);
  reveal(code, markedLines()[0]);
}

function choose(origin) {
  for (const element of all(".on")) element.classList.remove("on");
  for (const element of all(`[data-n="${origin}"]`)) element.classList.add("on");
  const node = picture.querySelector(".node.on");
  for (const button of all("button[data-stage]")) {
    const lines = all(".on", document.getElementById(button.dataset.stage));
    button.querySelector("b").textContent = node ? lines.length : "";
  }
  const fate = document.querySelector(".plan:not([hidden]) tr.on td");
  chosen.textContent =
      node ? node.querySelector("title").textContent + (fate ? ` \u2014 ${fate.textContent}` : "") : hint;
  reveal(graph, node);
}

function showNextLines() {
  const bottom = code.getBoundingClientRect().bottom;
  const lines = markedLines();
  reveal(code, lines.find(line => line.getBoundingClientRect().bottom > bottom) ?? lines[0]);
}

const {width, height} = picture.viewBox.baseVal;
let scale = 1;
function zoom(wanted) {
  const x = (graph.scrollLeft + graph.clientWidth / 2) / scale;
  const y = (graph.scrollTop + graph.clientHeight / 2) / scale;
  scale = Math.min(wanted, 3);
  picture.setAttribute("width", width * scale);
  picture.setAttribute("height", height * scale);
  graph.scrollTo(x * scale - graph.clientWidth / 2, y * scale - graph.clientHeight / 2);
}
const fitting = () => Math.min(graph.clientWidth / (width + 8), graph.clientHeight / (height + 8), 1.25);

let dragged = 0;
graph.addEventListener("pointerdown", () => dragged = 0);
graph.addEventListener("pointermove", event => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  graph.scrollBy(-event.movementX, -event.movementY);
});
graph.addEventListener("wheel", event => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(scale * (event.deltaY < 0 ? 1.1 : 1 / 1.1));
}, {passive: false});

function activate(target) {
  const {stage, opens, zoomBy, n} = target.closest("button, [data-n]")?.dataset ?? {};
  if (stage ?? opens) showStage(stage ?? opens);
  if (zoomBy) zoom(zoomBy === "fit" ? fitting() : scale * zoomBy);
  if (n === undefined) return;
  const again = target.closest(".on");
  choose(n);
  if (code.contains(target)) return;
  if (again) showNextLines(); else reveal(code, markedLines()[0]);
}
document.addEventListener("click", event => {
  if (dragged < 5 || !graph.contains(event.target)) activate(event.target);
});
document.addEventListener("keydown", event => {
  if (event.key === "Escape") choose(-1);
  if (event.key === "Enter" && event.target.matches(".node")) activate(event.target);
});
for (const node of all(".node", picture)) node.setAttribute("tabindex", 0);

if (0.75 * width > graph.clientWidth) document.body.style.setProperty("--graph", "5fr");
zoom(Math.max(fitting(), 0.7));
graph.scrollTo(0, 0);
reveal(graph, picture.querySelector(".node.input"));
const place = new URLSearchParams(location.hash.slice(1));
if (/^\d+$/.test(place.get("node"))) choose(place.get("node"));
const stages = all("button[data-stage]").map(button => button.dataset.stage);
showStage(stages.includes(place.get("stage")) ? place.get("stage") : stages[0]);
)js";

}  // namespace tiledag::detail::report
