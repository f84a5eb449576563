// Numbers and times, for people.

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const i = n < 1024 ? 0 : Math.min(Math.floor(Math.log2(n) / 10), units.length - 1);
  const scaled = n / 1024 ** i;
  return `${scaled.toFixed(i > 0 && scaled < 10 ? 1 : 0)} ${units[i]}`;
}

export function seconds(s) {
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  if (s < 60) return `${s.toFixed(s < 10 ? 1 : 0)} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min ${Math.floor(s % 60)} s`;
  if (s < 2 * 86400) return `${Math.floor(s / 3600)} h ${Math.floor(s / 60) % 60} min`;
  return `${Math.floor(s / 86400)} days`;
}

const grouped = new Intl.NumberFormat("en-US");
export const number = n => grouped.format(Math.round(n ?? 0));
export const perSecond = n => `${number(n)}/s`;
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function clock(text) {
  const time = new Date(text);
  return time.toDateString() === new Date().toDateString() ? time.toLocaleTimeString() : time.toLocaleString();
}
