// What the page is built of. Every text enters it as a text node, never as markup.

import { seconds } from "./format.js";

const TONES = {
  ONLINE: "good", ACTIVE: "good", BACKGROUND: "busy", BACKUP: "note", PAUSED: "note",
  STREAMING: "good", SNAPSHOT: "busy", STARTING: "busy", RETRYING: "stuck", FAILED: "stuck", HELD_BACK: "stuck",
};
const MODES = {
  ONLINE: "The host delivers from memory",
  BACKGROUND: "The host delivers from the log's files",
  BACKUP: "A backup process delivers",
  ACTIVE: "A process of its own delivers",
  STOPPED: "It is not running",
  QUEUED: "Its snapshot has no row yet",
};

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

export const byID = id => document.getElementById(id);
export const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (state, tone = TONES[state] ?? "idle", text = state) => el("span", { class: `badge ${tone}`, title: MODES[state] ?? "" }, text);
export const nothing = text => el("p", { class: "quiet" }, text);

// visible spells out the characters that would hide in a name, or reorder its neighbours.
export const visible = text => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, c => c === "\n" ? " " : `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export function facts(...pairs) {
  return el("dl", {}, ...pairs.filter(Boolean).map(([name, value]) =>
    el("div", {}, el("dt", {}, name), el("dd", { title: value }, value))));
}

// chart draws one field of a series. floor keeps noise from filling it.
export function chart(label, series, field, format, floor, tone) {
  const points = series.filter(s => s[field] !== null);
  const last = points.at(-1);
  const peak = Math.max(0, ...points.map(s => s[field]));
  const span = Math.max(last ? last.time - points[0].time : 0, 20);
  const xy = points.map(s => [100 - 100 * (last.time - s.time) / span, 39 - 37 * s[field] / Math.max(peak, floor)]);
  return el("figure", { class: tone },
    el("figcaption", {}, label, el("b", {}, last && last === series.at(-1) ? format(last[field]) : "…"),
      peak >= floor && el("span", { class: "peak" }, `peak ${format(peak)}`)),
    svg("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": `${label} over the last ${seconds(span)}` },
      last && svg("polygon", { points: [[xy[0][0], 40], ...xy, [100, 40]].join(" ") }),
      last && svg("polyline", { points: xy.join(" ") })));
}

export function bar(caption, value, max) {
  return el("figure", {}, el("figcaption", {}, caption), el("progress", max ? { value, max, "aria-label": caption } : { "aria-label": caption }));
}

// table takes each column as [heading, cell of a row, class].
export function table(columns, rows, empty, toneOf = () => "") {
  if (rows.length === 0) return nothing(empty);
  return el("table", {},
    el("tr", {}, ...columns.map(([heading, , kind = ""]) => el("th", { scope: "col", class: kind }, heading))),
    ...rows.map(row => el("tr", { class: toneOf(row) }, ...columns.map(([, cell, kind = ""]) => el("td", { class: kind }, cell(row))))));
}

// show leaves a part alone if it is unchanged or holds a selection, so that an
// error can be copied.
export function show(id, ...nodes) {
  const part = byID(id);
  const selection = getSelection();
  const same = nodes.length === part.children.length && nodes.every((n, i) => n.isEqualNode(part.children[i]));
  if (!same && (selection.isCollapsed || !part.contains(selection.anchorNode))) part.replaceChildren(...nodes);
}
