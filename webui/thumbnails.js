// Pictures on the screen. An image's address is always one that this module made from stored bytes.
import { icon, make } from "./dom.js";
import { shrink } from "./pictures.js";
import { loadPicture, pictureNews } from "./store.js";

/** @typedef {{url?: string, problem?: string}} Thumbnail empty while it is being made */

export const thumbnailNews = new EventTarget();
/** @type {Map<string, Thumbnail>} by picture */
const thumbnails = new Map();
let making = Promise.resolve(); // one at a time, since a decoded picture may take 512 MiB

/** @param {string} id */
async function makeThumbnail(id) {
  const blob = await loadPicture(id);
  if (!blob) return { problem: "missing" };
  return shrink(blob).then(
    (small) => ({ url: URL.createObjectURL(small) }),
    () => ({ problem: "no preview" }),
  );
}

/**
 * As far as it is known now. `thumbnailNews` tells when there is more.
 * @param {Picture} picture
 * @returns {Thumbnail}
 */
export function thumbnailOf({ id }) {
  const known = thumbnails.get(id);
  if (known) return known;
  const thumbnail = {};
  thumbnails.set(id, thumbnail);
  making = making.then(async () => {
    Object.assign(thumbnail, await makeThumbnail(id));
    thumbnailNews.dispatchEvent(new Event("change"));
  });
  return thumbnail;
}

/**
 * @param {Picture} picture
 * @param {Node} [button]
 */
export function renderPicture(picture, button) {
  const { name } = picture;
  const { url, problem } = thumbnailOf(picture);
  if (problem) {
    const words = [make("bdi", {}, name), make("small", {}, problem)];
    return make("span", { class: "chip" }, icon("picture"), words, button);
  }
  const image = make("img", { src: url, alt: name || "Picture", title: name });
  return make("span", { class: "picture" }, image, button);
}

pictureNews.addEventListener("change", (event) => {
  const id = /** @type {CustomEvent<string>} */ (event).detail;
  URL.revokeObjectURL(thumbnails.get(id)?.url ?? "");
  if (thumbnails.delete(id)) thumbnailNews.dispatchEvent(new Event("change"));
});
