// Small records in localStorage, which can be written at the very moment that a page closes.
import { warn } from "./notices.js";

/** @typedef {"localStorage" | "sessionStorage"} Area the second is this tab's own */

const PREFIX = "pagoda.1."; // with the version of their formats
export const AREAS = /** @type {const} */ (["sessionStorage", "localStorage"]);

/**
 * @param {string} name
 * @param {Area} area
 * @returns {any} null if there is none
 */
export function readLocal(name, area = "localStorage") {
  try {
    return JSON.parse(window[area].getItem(PREFIX + name) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {string} name
 * @param {unknown} value null removes it
 * @param {Area} area
 * @returns {boolean} whether it is kept
 */
export function writeLocal(name, value, area = "localStorage") {
  try {
    if (value === null) window[area].removeItem(PREFIX + name);
    else window[area].setItem(PREFIX + name, JSON.stringify(value));
    return true;
  } catch {
    warn(
      "The browser's storage is full or blocked, so drafts and settings may not outlast a reload.",
    );
    return false;
  }
}

/**
 * @param {string} start
 * @param {Area} area
 */
export function localNames(start, area = "localStorage") {
  const keys = Object.keys(window[area]).filter((key) => key.startsWith(PREFIX + start));
  return keys.map((key) => key.slice(PREFIX.length));
}
