// The list of conversations: searching, renaming, deleting, exporting and importing.
import { matches } from "./conversation.js";
import { byId, iconButton, make, onAction, patchChildren } from "./dom.js";
import { readExport, writeExport } from "./exports.js";
import { download, onFiles } from "./files.js";
import { messageOf, notify, warn } from "./notices.js";
import { conversations, remove, save, savePicture, storeNews } from "./store.js";

const MOST_LISTED = 300;

const list = byId("conversations", HTMLElement);
const search = byId("search", HTMLInputElement);
const importer = byId("import-file", HTMLInputElement);
const dialog = byId("manage", HTMLDialogElement);
const title = byId("manage-title", HTMLInputElement);
/** @type {Conversation | undefined} */
let managed;

export function drawSidebar() {
  const query = search.value.trim();
  const found = [...conversations.values()]
    .filter((each) => !query || matches(each, query))
    .sort((a, b) => b.updated - a.updated);
  const items = found.slice(0, MOST_LISTED).map(({ id, title: name }) => {
    const href = `#/chat/${id}`;
    const link = make(
      "a",
      { href, dir: "auto", "aria-current": location.hash === href && "page" },
      name || "Untitled",
    );
    return make(
      "li",
      {},
      link,
      iconButton("more", `Rename, export or delete ${name}`, { "data-id": id }),
    );
  });
  const remark = !found.length
    ? query
      ? "No chat has those words."
      : "Your chats stay in this browser."
    : found.length > MOST_LISTED && "Search to find older chats.";
  patchChildren(list, [...items, !!remark && make("li", { class: "remark" }, remark)]);
}

/** @param {Conversation[]} some */
async function exportChats(some) {
  const name = `pagoda-chats-${new Date().toISOString().slice(0, 10)}`;
  try {
    const files = await writeExport(some);
    files.forEach((file, i) => download(`${name}${i ? `-part-${i + 1}` : ""}.json`, file));
    if (files.length > 1)
      warn(`The pictures make this export ${files.length} files. Keep and import them all.`);
  } catch (error) {
    warn(`The chats were not exported: ${messageOf(error)}.`);
  }
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {File[]} files */
async function importChats(files) {
  for (const file of files) {
    try {
      const { conversations: found, pictures } = await readExport(file);
      // Pictures go first, since other tabs show a conversation as soon as it is stored.
      const results = await Promise.all([...pictures].map(([id, blob]) => savePicture(id, blob)));
      results.push(...(await Promise.all(found.map(save))));
      const more = pictures.size ? ` and ${counted(pictures.size, "picture")}` : "";
      if (results.every(Boolean)) notify(`Imported ${counted(found.length, "chat")}${more}`);
    } catch (error) {
      warn(`${file.name} was not imported: ${messageOf(error)}.`);
    }
  }
}

onAction(byId("sidebar", HTMLElement), {
  export: () => exportChats([...conversations.values()]),
  import: () => importer.click(),
  more: (button) => {
    managed = conversations.get(button.dataset.id ?? "");
    title.value = managed?.title ?? "";
    dialog.showModal();
    title.select();
  },
});
onAction(dialog, {
  close: () => dialog.close(),
  export: () => managed && exportChats([managed]),
  delete: () => {
    if (!managed || !confirm(`Delete “${managed.title}”? This cannot be undone.`)) return;
    dialog.close();
    remove(managed.id);
    search.focus();
  },
});
dialog.addEventListener("submit", (event) => {
  event.preventDefault();
  if (managed && title.value.trim())
    save(Object.assign(managed, { title: title.value.trim(), named: Date.now() }));
  dialog.close();
});
onFiles(importer, importChats);
search.addEventListener("input", drawSidebar);

let isDrawPending = false;
storeNews.addEventListener("change", () => {
  if (isDrawPending) return; // an import tells of each conversation
  isDrawPending = true;
  queueMicrotask(() => {
    isDrawPending = false;
    drawSidebar();
  });
});
