// Reading the user's files, and handing files back.
import { make } from "./dom.js";
import { bytes } from "./format.js";

/**
 * @param {File} file
 * @param {number} limit in bytes
 */
export async function readText(file, limit) {
  if (file.size > limit) throw new Error(`it is larger than the limit of ${bytes(limit)}`);
  const data = await file.arrayBuffer();
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(data);
    if (!text.includes("\0")) return text.replaceAll("\r\n", "\n");
  } catch {
    // The sentence below says it better.
  }
  throw new Error("it is not text in UTF-8");
}

/**
 * Calls `take` with the files of each choice.
 * @param {HTMLInputElement} input
 * @param {(files: File[]) => unknown} take
 */
export function onFiles(input, take) {
  input.addEventListener("change", () => {
    take([...(input.files ?? [])]);
    input.value = ""; // or the same file could not be chosen again
  });
}

/**
 * @param {string} name
 * @param {Blob} blob
 */
export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
