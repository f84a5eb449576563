// Draws page.json once a second. The server searches, sorts and cuts the tables
// and the findings; the sources and consumers all come, and are dealt with here.

import { archiveCard, backlog, consumerCard, crowdCard, logCard, phaseBadge, sourceCard, trouble } from "./cards.js";
import { badge, bar, byID, el, nothing, show, table, visible } from "./elements.js";
import { bytes, clock, count, number, perSecond, seconds } from "./format.js";
import { changes, rate, remember, tableKey } from "./history.js";

const POLL_MS = 1000;
const MOST_CARDS = 4; // more sources or consumers than this are a list
const FIRST_ROWS = { findings: matchMedia("(max-width: 600px)").matches ? 3 : 6, sources: 10, consumers: 10, tables: 15 };
const MORE_ROWS = 100;

// Controls

let limits = { ...FIRST_ROWS };

const controls = [...document.querySelectorAll("input, select")];
const search = () => byID("search").value.trim();
const matches = (...texts) => texts.some(text => text.toLowerCase().includes(search().toLowerCase()));
const usual = control => control.options?.[0].value ?? "";

// The address keeps the controls, so that a link can point at one consumer or table.
function readAddress() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const c of controls) {
    c.value = saved.get(c.id) ?? "";
    c.value ||= usual(c);
  }
}

function writeAddress() {
  history.replaceState(null, "", `#${new URLSearchParams(controls.filter(c => c.value !== usual(c)).map(c => [c.id, c.value]))}`);
}

function showMore(list, shown, matched) {
  const button = byID(`more-${list}`);
  const left = matched - shown;
  button.hidden = left <= 0;
  button.textContent = left > MORE_ROWS ? `Show ${MORE_ROWS} more of ${number(left)}` : `Show ${left} more`;
}

function showList(list, { total, matched, rows }, columns, toneOf, summary = "") {
  byID(`count-${list}`).textContent = (matched < total ? `${number(matched)} of ${number(total)}` : number(total)) + summary;
  show(`list-${list}`, table(columns, rows, "None matches.", toneOf));
  showMore(list, rows.length, matched);
}

// The parts of the page

const rateCell = (role, name) => rate(role, name) === null ? "…" : perSecond(rate(role, name));
const stuckBadge = state => el("span", { class: "badge stuck", title: state }, "STUCK");
const figure = n => n ? number(n) : el("span", { class: "quiet" }, "0");

const SOURCES = {
  role: "source", card: sourceCard, state: s => s.phase, lag: s => s.lag_seconds, none: "None. The host may append changes itself.",
  columns: [
    ["Source", s => s.name, "name"], ["Phase", s => s.tone === "stuck" ? stuckBadge(s.phase) : phaseBadge(s)],
    ["Behind", s => s.lag_unknown ? "unknown" : seconds(s.lag_seconds), "figure"], ["Rate", s => rateCell("source", s.name), "figure wide"],
    ["Changes", s => figure(s.changes), "figure wide"], ["Database keeps", backlog, "figure wide"], ["Retries", s => figure(s.retries), "figure wide"],
  ],
};

const CONSUMERS = {
  role: "consumer", card: consumerCard, state: c => c.mode, lag: c => c.end_to_end_seconds, none: "None yet, so the whole log is kept.",
  columns: [
    ["Consumer", c => c.name, "name"], ["Mode", c => c.tone === "stuck" ? stuckBadge(c.mode) : badge(c.mode)],
    ["End to end", c => !c.end_to_end_unknown ? seconds(c.end_to_end_seconds) : c.lag_bytes ? `≥ ${seconds(c.end_to_end_seconds)}` : "unknown", "figure"],
    ["Lag", c => bytes(c.lag_bytes), "figure wide"], ["Rate", c => rateCell("consumer", c.name), "figure wide"],
    ["Events", c => figure(c.events), "figure wide"], ["Retries", c => figure(c.retries), "figure wide"],
  ],
};

// drawRole shows the sources or the consumers: a card each if few match, and else a list.
function drawRole(view, { role, card, state, lag, none, columns }) {
  const list = `${role}s`;
  const rank = x => ["note", "stuck"].indexOf(x.tone);
  // Without trouble they stay by name, or the rows would change places every second.
  const order = {
    trouble: (a, b) => rank(b) - rank(a), name: () => 0, lag: (a, b) => lag(b) - lag(a),
    rate: (a, b) => rate(role, b.name) - rate(role, a.name),
  }[byID(`sort-${list}`).value];
  const all = view[list].map(x => ({ ...x, tone: trouble(view, role, x.name) }));
  const matched = all.filter(x => matches(x.name, state(x), x.tone)).sort(order);
  const crowded = matched.length > MOST_CARDS;
  const cards = crowded ? [crowdCard(role, all, state)] : matched.map(x => card(x, view));
  show(`${role}-cards`, ...cards.length ? cards : [nothing(all.length ? "None matches." : none)]);
  byID(`${role}-cards`).parentElement.classList.toggle("unmatched", matched.length === 0);
  byID(list).hidden = !crowded;
  if (crowded) showList(list, { total: all.length, matched: matched.length, rows: matched.slice(0, limits[list]) }, columns, x => x.tone);
}

function tableName(view, t) {
  const done = t.rows_done ?? 0;
  const progress = t.rows_total >= done ? bar(`${number(done)} of ${number(t.rows_total)} rows`, done, t.rows_total) : nothing(`${count(done, "row")} read`);
  return el("div", {}, el("bdi", {}, visible(t.name)), view.sources.length > 1 && el("span", { class: "quiet" }, ` in ${t.source}`), done > 0 && progress);
}

function drawTables(view) {
  const ago = t => t.last_change ? `${seconds(Math.max(Date.parse(view.time) - Date.parse(t.last_change), 0) / 1000)} ago` : "";
  const unusual = Object.entries(view.states).filter(([state]) => state !== "STREAMING");
  byID("tables").hidden = view.tables.total === 0;
  showList("tables", view.tables, [
    ["Table", t => tableName(view, t), "name"], ["State", t => badge(t.state)],
    ["Changes", t => nothing([count(changes(t), "change"), ago(t)].filter(Boolean).join(" · ")), "figure narrow"],
    ["Rate", t => rateCell("table", tableKey(t)), "figure wide"],
    ...["Inserts", "Updates", "Deletes", "Truncates", "Reads"].map(op => [op, t => figure(t[op.toLowerCase()]), "figure wide"]),
    ["Last change", ago, "figure wide"],
  ], t => t.state === "HELD_BACK" ? "stuck" : "", search() ? "" : unusual.map(([state, n]) => ` · ${number(n)} ${state.toLowerCase().replace("_", " ")}`).join(""));
}

function finding(f) {
  return el("li", { class: f.stuck ? "stuck" : "note" },
    el("strong", {}, `${f.stuck ? "Stuck: " : ""}${f.role} ${f.name ?? ""}`), " — ", visible(f.text),
    f.remedy && el("p", { class: "quiet" }, f.remedy));
}

function showVerdict(tone, text, detail) {
  const verdict = byID("verdict");
  verdict.className = `badge ${tone}`;
  if (verdict.textContent !== text) verdict.textContent = text;
  byID("updated").textContent = detail;
  document.title = `${text} · Walrill`;
}

function draw(view) {
  show("findings", ...view.findings.rows.map(finding));
  showMore("findings", view.findings.rows.length, view.findings.matched);
  drawRole(view, SOURCES);
  show("log", logCard(view), ...view.archive ? [archiveCard(view)] : []);
  drawRole(view, CONSUMERS);
  drawTables(view);
  byID("pipeline").classList.toggle("searched", search() !== "");
  show("records", table([
    ["Time", r => clock(r.time)], ["Consumer", r => r.consumer, "name"], ["Mode", r => badge(r.mode)],
    ["Reason", r => el("span", { title: r.who }, r.reason), "text"],
  ], view.records, "None."));
  show("errors", table([["Time", e => clock(e.time)], ["Of", e => e.of, "name"], ["Error", e => visible(e.text), "text"]], view.errors, "None."));

  const [tone, text] = view.stuck ? ["stuck", `${number(view.stuck)} stuck`] : view.findings.total ? ["note", "Flowing, with notes"] : ["good", "All flowing"];
  showVerdict(tone, text, `as of ${clock(view.time)}`);
}

// Polling

let lastSeen, timer, polls = 0;

async function poll() {
  const mine = ++polls; // a later poll overtakes this one
  clearTimeout(timer);
  try {
    const query = new URLSearchParams({ search: search(), sort: byID("sort-tables").value, tables: limits.tables, findings: limits.findings });
    const response = await fetch(`page.json?${query}`, { signal: AbortSignal.timeout(10 * POLL_MS) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const view = await response.json();
    if (mine !== polls) return;
    remember(view);
    draw(view);
    lastSeen = view.time;
    document.body.classList.remove("stale");
  } catch (error) {
    if (mine !== polls) return;
    document.body.classList.add("stale");
    showVerdict("stuck", "No answer", lastSeen ? `${error.message}; this is how it stood at ${clock(lastSeen)}` : error.message);
  }
  timer = setTimeout(poll, POLL_MS);
}

for (const control of controls) {
  control.addEventListener("input", () => {
    if (control.id === "search") limits = { ...FIRST_ROWS };
    writeAddress();
    poll();
  });
}
for (const list of Object.keys(FIRST_ROWS)) {
  byID(`more-${list}`).addEventListener("click", () => {
    limits[list] += MORE_ROWS;
    poll();
  });
}
addEventListener("hashchange", () => {
  readAddress();
  poll();
});

readAddress();
poll();
