// Pictures as files: their formats and limits, which are the server's. The bytes are never changed,
// because the server's cache knows a picture by their digest.
import { bytes, count } from "./format.js";

export const PICTURE_FORMATS = "JPEG, PNG, WebP, GIF or BMP";
const PICTURE_LIMIT_BYTES = 40 << 20;
const MOST_PIXELS = 128 << 20;
const MOST_PICTURES = 256;
const TOTAL_LIMIT_BYTES = 48 << 20; // as base64, the 64 MiB of a request's body
const THUMBNAIL_PIXELS = 640; // along the longer side

// A text may start with "GIF89a" or "BM" too, but has no such control characters after that.
const SIGNATURES = {
  "image/jpeg": /^\xff\xd8\xff/,
  "image/png": /^\x89PNG\r\n\x1a\n/,
  "image/webp": /^RIFF.{4}WEBP/s,
  "image/gif": /^GIF8[79]a.*[\0-\x08]/s,
  "image/bmp": /^BM.{13}\0\0\0/s,
};

/**
 * The first bytes, one to a character.
 * @param {Blob} file
 */
export async function headOf(file) {
  return String.fromCharCode(...new Uint8Array(await file.slice(0, 32).arrayBuffer()));
}

/**
 * The bytes of a picture, with the type that they show. A file's name and its claimed type count
 * for nothing.
 * @param {Blob} file
 * @returns {Promise<Blob | undefined>} nothing if it has none of the formats
 */
export async function readPicture(file) {
  const head = await headOf(file);
  const type = Object.entries(SIGNATURES).find(([, signature]) => signature.test(head))?.[0];
  if (!type) return undefined;
  if (file.size > PICTURE_LIMIT_BYTES)
    throw new Error(`it is larger than the limit of ${bytes(PICTURE_LIMIT_BYTES)}`);
  // A copy, since the file on the disk may change.
  return new Blob([await file.arrayBuffer()], { type });
}

/**
 * Throws if the picture is damaged or has too many pixels. It does not decode them.
 * @param {Blob} blob
 */
export async function checkPixels(blob) {
  const image = new Image();
  await new Promise((resolve) => {
    image.onload = image.onerror = resolve;
    image.src = URL.createObjectURL(blob);
  });
  URL.revokeObjectURL(image.src);
  const { naturalWidth: width, naturalHeight: height } = image;
  if (!width || !height) throw new Error("it is damaged, or too large for the browser");
  if (width * height > MOST_PIXELS)
    throw new Error(
      `it has ${count(width)} × ${count(height)} pixels, and the limit is ${count(MOST_PIXELS)}`,
    );
}

/**
 * @param {(Blob | undefined)[]} blobs
 * @returns {string} the limit of one request that they pass, or ""
 */
export function limitPassedBy(blobs) {
  if (blobs.length > MOST_PICTURES) return `${MOST_PICTURES} pictures`;
  const size = blobs.reduce((sum, blob) => sum + (blob?.size ?? 0), 0);
  return size > TOTAL_LIMIT_BYTES ? `${bytes(TOTAL_LIMIT_BYTES)} of pictures` : "";
}

/**
 * A small, still copy, so that drawing the page never decodes a large picture.
 * @param {Blob} blob
 */
export async function shrink(blob) {
  await checkPixels(blob);
  const bitmap = await createImageBitmap(blob);
  const scale = Math.min(1, THUMBNAIL_PIXELS / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  if (context) context.imageSmoothingQuality = "high";
  context?.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas.convertToBlob();
}

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export function dataUrlOf(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
