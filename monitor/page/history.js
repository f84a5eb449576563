// The recent figures of all that the page shows, for its charts and rates.

const KEPT_SAMPLES = 300; // five minutes
const LEAST_SECONDS = 0.5; // between two, or typing a search would make the rates jump

let samples = new Map();

// series returns the recent {time, total, rate, lag} of a role and a name.
export const series = (role, name = "") => samples.get(`${role} ${name}`) ?? [];
export const rate = (role, name) => series(role, name).at(-1)?.rate ?? null;

export const tableKey = t => `${t.source} ${t.name}`;
export const changes = t => (t.inserts ?? 0) + (t.updates ?? 0) + (t.deletes ?? 0) + (t.truncates ?? 0);

export function remember(view) {
  const time = Date.parse(view.time) / 1000;
  const next = new Map();
  const push = (role, name, sample, kept = KEPT_SAMPLES) => {
    const past = series(role, name);
    const last = past.at(-1);
    if (!last || Math.abs(time - last.time) >= LEAST_SECONDS) past.push({ time, ...sample(last) });
    if (past.length > kept) past.shift();
    next.set(`${role} ${name}`, past);
    return past.at(-1);
  };
  // A counter starts again with each process.
  const add = (role, name, total, lag, kept) => push(role, name,
    last => ({ total, lag, rate: last && time > last.time ? Math.max(total - last.total, 0) / (time - last.time) : null }), kept);
  const sum = (role, all) => push(role, "*", () => ({
    rate: all.some(s => s.rate !== null) ? all.reduce((total, s) => total + s.rate, 0) : null,
    lag: all.some(s => s.lag !== null) ? Math.max(...all.map(s => s.lag)) : null,
  }));

  add("log", "", view.appended_bytes, 0);
  if (view.archive) add("archive", "", view.archive.uploaded_bytes ?? 0, view.archive.lag_seconds ?? 0);
  sum("source", view.sources.map(s => add("source", s.name, s.changes, s.lag_unknown ? null : s.lag_seconds)));
  sum("consumer", view.consumers.map(c => add("consumer", c.name, c.events, c.end_to_end_unknown && !c.lag_bytes ? null : c.end_to_end_seconds)));
  for (const t of view.tables.rows) add("table", tableKey(t), changes(t) + (t.reads ?? 0), 0, 1);
  samples = next;
}
