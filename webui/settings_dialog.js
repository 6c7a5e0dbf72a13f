// The dialog that edits the settings. Each field is kept as it is typed.
import { ask } from "./api.js";
import { byId, make, onAction } from "./dom.js";
import { messageOf } from "./notices.js";
import { jsonSetting, SAMPLING, setSetting, settings, settingsNews } from "./settings.js";
import { chosenModel, speechSlots } from "./status.js";

const dialog = byId("settings", HTMLDialogElement);
const fields = /** @type {NodeListOf<HTMLInputElement>} */ (dialog.querySelectorAll("[name]"));

function showProblems() {
  for (const name of /** @type {const} */ (["schema", "tools"])) {
    let problem = "";
    try {
      jsonSetting(name);
    } catch (error) {
      problem = messageOf(error);
    }
    byId(`${name}-problem`, HTMLElement).textContent = problem;
    byId(`set-${name}`, HTMLElement).ariaInvalid = String(!!problem);
  }
}

async function showDefaults() {
  const path = `props?model=${encodeURIComponent(chosenModel())}`;
  const properties = await ask(path).catch(() => ({}));
  const defaults = properties.default_generation_settings?.params ?? {};
  for (const name of SAMPLING) {
    const value = defaults[name === "max_tokens" ? "n_predict" : name];
    const none = name === "seed" ? "random" : "no limit";
    const isNone = value === -1 && (name === "seed" || name === "max_tokens");
    byId(`set-${name}`, HTMLInputElement).placeholder = isNone ? none : String(value ?? "default");
  }
}

function listSpeechModels() {
  byId("set-speech", HTMLElement).replaceChildren(
    make("option", { value: "" }, "Automatic"),
    ...speechSlots().map(({ names: [name] }) => make("option", { value: name }, name)),
  );
}

/** @param {string} [name] of the field to start in */
export function openSettings(name) {
  listSpeechModels();
  for (const field of fields) field.value = settings[field.name] ?? "";
  showProblems();
  showDefaults();
  dialog.showModal();
  if (name) byId(`set-${name}`, HTMLElement).focus();
}

function showTheme() {
  document.documentElement.dataset.theme = settings.theme ?? "";
}

for (const field of fields) {
  field.addEventListener("input", () => {
    setSetting(field.name, field.value);
    showProblems();
  });
}
onAction(dialog, { close: () => dialog.close() });
dialog.addEventListener("pointerdown", (event) => {
  if (event.target === dialog) dialog.close(); // its content fills it, so this is the backdrop
});
settingsNews.addEventListener("theme", showTheme);
showTheme();
