// Numbers and times, as people read them.

export const PERIODS = [
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["", "All time"],
];

export const SCORE_NAMES = { risk: "Risk", entropy: "Entropy", epr: "EPR", perplexity: "Perplexity" };

// Made once: `toLocaleString` builds a formatter for each call, which shows in a long list.
export const count = new Intl.NumberFormat("en").format;

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const decimal = (value) => (value >= 1000 ? value.toPrecision(3) : value.toFixed(2));

export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Rounding never turns "some" into none or all. */
export function percent(share, digits = 0) {
  const step = 10 ** -digits;
  const value = 100 * share;
  if (value > 0 && value < step / 2) return `<${step.toFixed(digits)}%`;
  if (value < 100 && value >= 100 - step / 2) return `>${(100 - step).toFixed(digits)}%`;
  return `${value.toFixed(value === 0 || value === 100 ? 0 : digits)}%`;
}

export const shareOf = (part, whole) => (whole ? percent(part / whole, 1) : "–");

export const duration = (seconds) =>
  seconds < 1 ? `${(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(1)} s`;

export const day = timeFormat({ month: "short", day: "numeric" });

export const clock = timeFormat({ hour: "numeric", minute: "2-digit" });

export const moment = timeFormat({ dateStyle: "medium", timeStyle: "medium" });

export function recent(time) {
  return new Date(1000 * time).toDateString() === new Date().toDateString() ? clock(time) : day(time);
}

function timeFormat(options) {
  const { format } = new Intl.DateTimeFormat([], options);
  return (time) => format(1000 * time);
}
