// What the user has set, as it was typed. An empty field leaves the choice to the server.
import { readLocal, writeLocal } from "./local.js";

export const SAMPLING = /** @type {const} */ ([
  "temperature",
  "top_p",
  "top_k",
  "min_p",
  "repeat_penalty",
  "presence_penalty",
  "max_tokens",
  "seed",
]);

/** @type {Record<string, string>} */
export const settings = readLocal("settings") ?? {};
export const settingsNews = new EventTarget();

/**
 * @param {string} name
 * @param {string} value
 */
export function setSetting(name, value) {
  Object.assign(settings, readLocal("settings"), { [name]: value }); // another tab may have written
  writeLocal("settings", settings);
  settingsNews.dispatchEvent(new Event(name));
}

/**
 * @param {"schema" | "tools"} name
 * @returns {unknown} undefined if the field is empty
 */
export function jsonSetting(name) {
  const text = settings[name]?.trim();
  if (!text) return undefined;
  try {
    return JSON.parse(text);
  } catch (cause) {
    const what = name === "schema" ? "The JSON schema" : "The list of tools";
    throw new Error(
      `${what} in the settings is not valid JSON: ${/** @type {Error} */ (cause).message}`,
      { cause },
    );
  }
}
