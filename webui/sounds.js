// Which files are meant as sound. Whether one can be decoded is for the server to say.
import { headOf } from "./pictures.js";

const SIGNATURES = [
  /^(RIFF|RF64).{4}WAVE/s,
  /^fLaC[\0\x80]/,
  /^OggS\0/,
  /^ID3[\x02-\x04]/,
  /^\xff[\xe2\xe3\xf2\xf3\xfa\xfb]/, // a frame of MP3; a text in UTF-16 starts with \xff\xfe
  /^\0.{3}ftyp(M4|mp4|iso|3g|dash|qt)/s, // photos in HEIC and AVIF have other brands
  /^\x1a\x45\xdf\xa3/, // WebM
];

/**
 * By its content, or else by its name, so that a damaged one gets the server's reason.
 * @param {File} file
 */
export async function isSound(file) {
  const head = await headOf(file);
  if (SIGNATURES.some((signature) => signature.test(head))) return true;
  return /\.(wav|flac|mp3|og[ag]|opus|m4[ab]|mp4|web[am]|aac|aiff?|wma|amr|caf)$/i.test(file.name);
}
