// These functions format figures for display, as render/formatting.py does.

import { AGENT_LABELS } from "./agents.js"; // The server generates this file from its list of agents.

const SIZES = [[1e9, "B"], [1e6, "M"], [1e3, "k"]];
const AGES = [[365 * 86400, "y"], [86400, "d"], [3600, "h"], [60, "m"]];
const DATE_TIME_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "short" });
const MONTH_FORMAT = new Intl.DateTimeFormat("en-GB", { month: "long", year: "numeric", timeZone: "UTC" });
const DAY_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

export const agent = (name) => (Object.hasOwn(AGENT_LABELS, name) ? AGENT_LABELS[name] : name);
export const project = (label) => label?.replace(/\p{Cc}|[\u202a-\u202e\u2066-\u2069]/gu, " ") ?? "";
export const integer = (number) => number.toLocaleString("en-US");
export const pluralize = (number, noun, plural = `${noun}s`) => `${integer(number)} ${number === 1 ? noun : plural}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const dateTime = (iso) => DATE_TIME_FORMAT.format(new Date(iso));
export const day = (key) => DAY_FORMAT.format(new Date(key));
export const month = (key) => MONTH_FORMAT.format(new Date(key));

// Replaces the characters that would make text read in another order than it has.
export const visible = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, "\ufffd");
export const title = (session) => visible(session.title || session.id || session.sessionId);
export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

// Says how a search hit falls short of the query, or returns "" if it has every word.
export function matchNote({ match, missing }) {
  if (match === "meaning") return "similar in meaning";
  return missing.length ? `lacks ${missing.join(", ")}` : "";
}

export function money(micros) {
  if (micros > 0 && micros < 5000) return "<$0.01";
  return `$${(micros / 1e6).toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;
}

const isUndercounted = (totals) => Boolean(totals.estimatedOutput || totals.uncountedCalls);
const isUnknown = (totals) => Boolean(totals.uncountedCalls && !totals.totalTokens);
export const tokens = (totals) => (isUnknown(totals) ? "unknown" : compact(totals.totalTokens) + (isUndercounted(totals) ? "+" : ""));

// A closing + means that the real cost is known to be higher.
export function cost(totals) {
  if (totals.unpricedTokens && !totals.costMicros) return "unpriced";
  if (isUnknown(totals)) return "unknown";
  return money(totals.costMicros) + (totals.unpricedTokens || isUndercounted(totals) ? "+" : "");
}

// Returns what is known to be missing from the totals, as pairs of a label and a phrase.
export function missingUsage({ estimatedOutput, estimatedCostMicros, uncountedCalls }) {
  return [
    estimatedOutput > 0 && ["Unrecorded", `an estimated ${compact(estimatedOutput)} more output tokens, ${money(estimatedCostMicros)}`],
    uncountedCalls > 0 && ["Incomplete", `there is no usage for at least ${pluralize(uncountedCalls, "call")}`],
  ].filter(Boolean);
}

export const bytes = (number) => `${compact(number).replace("B", "G").replace(/[kMG]?$/, " $&")}B`;

export function compact(number) {
  const [size, suffix] = SIZES.find(([size]) => number >= Math.max(size * 0.99995, 1000)) ?? [];
  return size ? `${(number / size).toFixed(1).replace(".0", "")}${suffix}` : String(Math.round(number));
}

export function age(iso) {
  const seconds = (Date.now() - new Date(iso)) / 1000;
  const [size, unit] = AGES.find(([size]) => seconds >= size) ?? [];
  return size ? `${Math.floor(seconds / size)}${unit} ago` : "now";
}
