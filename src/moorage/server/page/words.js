// Figures as people read them, as in history/wording.py.

const AGENTS = { claude: "Claude Code", codex: "Codex" };
const SIZES = [[1e9, "B"], [1e6, "M"], [1e3, "k"]];
const AGES = [[365 * 86400, "y"], [86400, "d"], [3600, "h"], [60, "m"]];
const MOMENT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

export const agent = (name) => (Object.hasOwn(AGENTS, name) ? AGENTS[name] : name);
export const project = (path) => path?.split("/").filter(Boolean).pop()?.replace(/\p{Cc}|[\u202a-\u202e\u2066-\u2069]/gu, " ") ?? "";
export const whole = (number) => number.toLocaleString("en-US");
export const count = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const moment = (iso) => MOMENT.format(new Date(iso));
export const day = (key) => DAY.format(new Date(key));
export const title = (session) => (session.title || session.id || session.sessionId).replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd");

export function money(micros) {
  if (micros > 0 && micros < 5000) return "<$0.01";
  return `$${(micros / 1e6).toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;
}

export function dollars({ costMicros, unpricedTokens }) {
  return unpricedTokens && !costMicros ? "unpriced" : money(costMicros) + (unpricedTokens ? "+" : "");
}

export function compact(number) {
  const [size, suffix] = SIZES.find(([size]) => number >= Math.max(size * 0.99995, 1000)) ?? [];
  return size ? `${(number / size).toFixed(1).replace(".0", "")}${suffix}` : String(Math.round(number));
}

export function age(iso) {
  const seconds = (Date.now() - new Date(iso)) / 1000;
  const [size, unit] = AGES.find(([size]) => seconds >= size) ?? [];
  return size ? `${Math.floor(seconds / size)}${unit} ago` : "now";
}
