// Numbers, sizes and times as people read them.

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} mib */
export function size(mib) {
  const power = mib >= 1 << 20 ? 2 : mib >= 1 << 10 ? 1 : 0;
  return `${Number((mib / 1024 ** power).toFixed(1))} ${["MiB", "GiB", "TiB"][power]}`;
}

/** @param {string} resource @param {number} value */
export const amount = (resource, value) =>
  /^(memory|disk)_mib$/.test(resource) ? size(value) : number(value);

const RESOURCE_NAMES = new Map([
  ["cpu", "CPU"],
  ["memory_mib", "Memory"],
  ["disk_mib", "Disk"],
]);

/** @param {string} resource */
export const resourceName = (resource) => RESOURCE_NAMES.get(resource) ?? resource;

/** What it was given, or else what it asks for. @param {Vm} vm */
export function vmSize({ cpu, memory, status }) {
  const cpus = status.assigned_cpu ?? cpu;
  const room = status.assigned_memory_mib ? size(status.assigned_memory_mib) : memory?.replace(/\d+/, "$& ");
  return [cpus && `${cpus} CPU`, room].filter(Boolean).join(", ") || "default size";
}

/** @param {string} time */
export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const span = Math.abs(seconds);
  // The browser's clock may be a little off the agent's.
  if (span < 5) return "just now";
  const [unit, length] = Object.entries({ d: 86400, h: 3600, m: 60 }).find(([, n]) => span >= n) ?? ["s", 1];
  const text = `${Math.floor(span / length)}${unit}`;
  return seconds > 0 ? `${text} ago` : `in ${text}`;
}

/** @param {Settings} [map] */
export function pairs(map = {}) {
  /** @param {unknown} value */
  const text = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value));
  return Object.entries(map).map(([key, value]) => `${key}=${text(value)}`);
}

/** @param {string} digest */
export const shortDigest = (digest) => digest.replace("sha256:", "").slice(0, 12);

/** @template T @param {T[]} items @param {(item: T) => string} keyOf */
export function grouped(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

const collator = new Intl.Collator("en", { numeric: true });

/** So that `web-2` comes before `web-10`. @template {{name: string}} T @param {T[]} items */
export const byName = (items) => items.toSorted((a, b) => collator.compare(a.name, b.name));
