// Making and changing elements. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const SVG = "http://www.w3.org/2000/svg";

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function make(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function draw(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

/** @param {string} name of a symbol in index.html */
export function icon(name) {
  return draw("svg", { class: "icon", "aria-hidden": "true" }, draw("use", { href: `#i-${name}` }));
}

/**
 * @param {string} action which is also the icon
 * @param {string} label
 * @param {Attributes} attributes
 */
export function iconButton(action, label, attributes = {}) {
  const own = { type: "button", class: "quiet", "aria-label": label, title: label };
  return make("button", { ...own, "data-action": action, ...attributes }, icon(action));
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} Type
 */
export function byId(id, Type) {
  const element = document.getElementById(id);
  if (!(element instanceof Type)) throw new Error(`the page lacks #${id}`);
  return element;
}

/**
 * Makes `old` look like `fresh` with few changes, so that focus and selections stay.
 * @param {ChildNode} old
 * @param {ChildNode} fresh which is used up
 * @returns {ChildNode} the one that is now in the page
 */
export function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text && fresh instanceof Text && fresh.data.startsWith(old.data)) {
    old.appendData(fresh.data.slice(old.length));
    return old;
  }
  // A formula's styles are not attributes that the page's policy would let anyone copy.
  const isAlike = old.nodeName === fresh.nodeName;
  if (!(isAlike && old instanceof Element && fresh instanceof Element) || fresh.matches(".maths")) {
    old.replaceWith(fresh);
    return fresh;
  }
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, [...fresh.childNodes]);
  return old;
}

/**
 * @param {Element} parent
 * @param {(ChildNode | false | undefined)[]} children
 * @param {number} keptCount of the first children, which stay as they are
 */
export function patchChildren(parent, children, keptCount = 0) {
  const old = [...parent.childNodes].slice(keptCount);
  const fresh = children.filter((child) => !!child);
  fresh.forEach((child, i) => (i < old.length ? patch(old[i], child) : parent.append(child)));
  for (const child of old.slice(fresh.length)) child.remove();
}

/**
 * Handles clicks on the elements below `root` that have a `data-action`.
 * @param {HTMLElement} root
 * @param {Record<string, (source: HTMLElement) => unknown>} handlers
 */
export function onAction(root, handlers) {
  root.addEventListener("click", ({ target }) => {
    const source = target instanceof Element ? target.closest("[data-action]") : null;
    if (source instanceof HTMLElement && source.ariaDisabled !== "true")
      handlers[source.dataset.action ?? ""]?.(source);
  });
}

/**
 * Whether the key asks to submit. An input method uses Enter to pick its word; Safari reports that
 * after the composition has ended, with the code 229.
 * @param {KeyboardEvent} event
 */
export function isSubmitKey(event) {
  return event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
}

/** @param {HTMLTextAreaElement} area */
export function fitToText(area) {
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight}px`;
}
