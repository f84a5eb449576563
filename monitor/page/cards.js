// The cards of the pipeline: one for each part, or one for a whole crowd.

import { badge, bar, chart, el, facts, visible } from "./elements.js";
import { bytes, count, number, perSecond, seconds } from "./format.js";
import { series } from "./history.js";

const LAG_LABELS = { source: "Behind", consumer: "End to end" };

export const trouble = (view, role, name = "") => view.troubles[`${role} ${name}`] ?? "";

// A paused source waits for room in the log, which no operator has asked for.
export const phaseBadge = s => s.phase === "PAUSED" ? badge(s.phase, "stuck") : badge(s.phase);

export function backlog(s) {
  if (!s.backlog) return "";
  const { size, limit, unit } = s.backlog;
  return unit !== "bytes" ? count(size, "row") : limit ? `${bytes(size)} of ${bytes(limit)}` : bytes(size);
}

const card = (tone, title, mark, ...body) => el("article", { class: tone }, el("div", { class: "title" }, el("h3", {}, title), mark), ...body);

const charts = (role, name, label = LAG_LABELS[role]) => el("div", { class: "charts" },
  chart("Rate", series(role, name), "rate", perSecond, 1, "busy"), chart(label, series(role, name), "lag", seconds, 1, "note"));

function snapshotBar(s) {
  const done = s.rows_done ?? 0;
  const total = s.rows_total;
  if (!total || done > total) return bar(`Snapshot: ${number(done)} rows`); // no estimate, or a wrong one
  const recent = series("source", s.name).slice(-10);
  const rate = (recent.at(-1).total - recent[0].total) / (recent.at(-1).time - recent[0].time);
  const left = rate > 0 && done < total ? `, about ${seconds(Math.max((total - done) / rate, 1))} left` : "";
  return bar(`Snapshot: ${number(done)} of ${number(total)} rows${left}`, done, total);
}

export function sourceCard(s) {
  return card(s.tone, s.name, phaseBadge(s),
    s.phase === "SNAPSHOT" && snapshotBar(s),
    charts("source", s.name),
    facts(["Changes", number(s.changes)], s.tables && ["Tables", number(s.tables)], s.held_back && ["Held back", number(s.held_back)],
      s.backlog && ["Database keeps", backlog(s)], ["Retries", number(s.retries)],
      s.requests && ["Requests waiting", number(s.requests)], s.place && ["At", visible(s.place)]));
}

export function consumerCard(c, view) {
  const dead = view.dead_letters?.[c.name];
  return card(c.tone, c.name, badge(c.mode),
    charts("consumer", c.name),
    facts(["Lag", bytes(c.lag_bytes)], ["Position", String(c.position)], ["Events", number(c.events)],
      ["Retries", number(c.retries)], c.gather_seconds && ["Commits every", seconds(c.gather_seconds)],
      Number.isInteger(dead) && ["Dead letters", number(dead)],
      c.held && ["Held", number(c.held)], c.reloading && ["Reloading", number(c.reloading)], c.parked && ["Parked", number(c.parked)]));
}

// crowdCard stands for all of a role, when there are too many for a card each.
export function crowdCard(role, all, stateOf) {
  const states = new Map();
  for (const x of all) states.set(stateOf(x), (states.get(stateOf(x)) ?? 0) + 1);
  const [stuck, noted] = ["stuck", "note"].map(tone => all.filter(x => x.tone === tone).length);
  return card(stuck ? "stuck" : noted ? "note" : "", count(all.length, role), stuck > 0 && badge("", "stuck", `${number(stuck)} stuck`),
    charts(role, "*", `${LAG_LABELS[role]}, worst`),
    el("p", { class: "badges" }, ...[...states].sort().map(([state, n]) => badge(state, undefined, `${number(n)} ${state}`))));
}

export function logCard(view) {
  const mark = view.error ? badge("REFUSING", "stuck") : view.host_alive ? badge("OPEN", "good") : badge("NO HOST", "stuck");
  const cap = view.max_disk_bytes;
  return card(trouble(view, "log"), view.id.slice(0, 8) || "log", mark,
    chart("Appending", series("log"), "rate", n => `${bytes(n)}/s`, 1024, "busy"),
    cap && bar(`Disk: ${bytes(view.disk_bytes)} of ${bytes(cap)}`, view.disk_bytes, cap),
    facts(!cap && ["Disk", bytes(view.disk_bytes)], view.free_disk_bytes >= 0 && ["Free", bytes(view.free_disk_bytes)],
      ["Segments", number(view.segments)], ["Not yet synced", bytes(Math.max(view.end - view.durable, 0))],
      ["Oldest position", String(view.oldest)], ["End", String(view.end)]));
}

export function archiveCard(view) {
  const a = view.archive;
  return card(trouble(view, "archive"), "Archive", a.error ? badge("FAILING", "stuck") : view.host_alive ? badge("SHIPPING", "good") : badge("STOPPED"),
    chart("Behind", series("archive"), "lag", seconds, 1, "note"),
    facts(["Not yet archived", bytes(a.lag_bytes ?? 0)], ["Uploaded", bytes(a.uploaded_bytes ?? 0)], ["Failures", number(a.failures)],
      ["Epoch", String(a.epoch ?? 0)], a.url && ["At", visible(a.url)]));
}
