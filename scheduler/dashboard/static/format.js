// Numbers, times and commands, for people.
export const count = (n) => n.toLocaleString("en", { maximumFractionDigits: Math.abs(n) < 100 ? 2 : 0 });
export const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 2 });
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// Each pair is an amount, which may be null or text such as 500m, and its unit in the plural.
export const amounts = (pairs) => pairs.filter(([n]) => n !== null).map(([n, unit]) => `${n} ${+n === 1 ? unit.replace(/s$/, "") : unit}`).join(", ") || null;
export const limitsOf = ({ max_cores, max_gpus, max_running, max_storage = null }) =>
  amounts([[max_cores, "cores"], [max_gpus, "GPUs"], [max_running, "jobs"], [max_storage, "stored"]]);

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${+Math.max(0, seconds).toFixed(seconds < 10 ? 2 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export const between = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;

const MOMENT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZoneName: "short" };
const yearOf = (time) => (new Date(time).getFullYear() === new Date().getFullYear() ? undefined : "numeric");
export const moment = (time) => time && new Date(time).toLocaleString(undefined, { ...MOMENT, year: yearOf(time) });

// What is planned or estimated has no seconds.
export const minute = (time) => time && new Date(time).toLocaleString(undefined, { ...MOMENT, second: undefined, year: yearOf(time) });
export const roughly = (time) => time && `about ${minute(time)}`;
export const zone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

// The server's sentences have their times in UTC, or as they were sent.
export const withLocalTimes = (text) => text.replace(/\d{4}-\d\d-\d\d(?: \d\d:\d\d UTC|T[\d:.]+(?:Z|[+-]\d\d:\d\d))/g, (time) => minute(time.replace(" UTC", "Z").replace(" ", "T")));

export const clock = (time) => new Date(time).toLocaleTimeString(undefined, { hourCycle: "h23" });

// The server's sentences begin in lower case. One that begins with a name must stay so.
export const sentence = (text) => withLocalTimes(text).replace(/^(?:the|these|maintenance|there|this|that|it|its|only|you|your|no|a|pool|batch|job|every|someone|set|paused|drained)\b/, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[\w)]$/, "$&.");

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
export const command = (words) => (Array.isArray(words) ? words.map(quoted).join(" ") : words);
