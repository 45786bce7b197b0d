// Brings the document into line with a description of it.
//
// Strings only ever become text nodes or attribute values, so users' text stays text.
// Nodes are reused, so a live update disturbs no focus, selection or scrolling.

/** @type {WeakMap<Node, {key: string, props: Tag["props"]}>} */
const drawn = new WeakMap();

/**
 * Describes an element. The prop `key` tells it from its siblings as a list changes.
 * @param {string} selector Its name and classes, such as `p.note`.
 * @param {Tag["props"]} props
 * @param {Child[]} children
 * @returns {Tag}
 */
export function h(selector, props = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  return { name, props: { key: selector, class: classes.join(" ") || null, ...props }, children };
}

/** @param {Element} parent @param {Child} content */
export function patch(parent, content) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.key, node]));
  /** @type {Map<unknown, number>} */
  const counts = new Map();
  const nodes = flatten(content).map((child) => {
    const kind = typeof child === "string" ? "" : `${child.name} ${child.props.key}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    const key = `${kind} ${counts.get(kind)}`;
    const node = update(old.get(key), child);
    old.delete(key);
    drawn.set(node, { key, props: typeof child === "string" ? {} : child.props });
    return node;
  });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Child} child @returns {(Tag | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (typeof child === "number") return [String(child)];
  return child ? [child] : [];
}

/** @param {ChildNode | undefined} node @param {Tag | string} child */
function update(node, child) {
  if (typeof child === "string") {
    if (node && node.nodeValue !== child) node.nodeValue = child;
    return node ?? document.createTextNode(child);
  }
  const element = node instanceof HTMLElement ? node : document.createElement(child.name);
  const before = drawn.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (name !== "key" && before[name] !== child.props[name]) set(element, name, child.props[name]);
  }
  patch(element, child.children);
  return element;
}

/** @param {HTMLElement} element @param {string} name @param {unknown} value */
function set(element, name, value) {
  if (name.startsWith("on") || name === "value") Reflect.set(element, name, value);
  // The content security policy forbids the attribute `style`, but not this.
  else if (name.startsWith("--")) element.style.setProperty(name, String(value ?? ""));
  else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}
