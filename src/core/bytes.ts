const CHUNK = 8192;
const ASCII = /^[\0-\x7f]*$/;

export const toBytes = (data: string | Uint8Array): Uint8Array<ArrayBuffer> =>
  typeof data === "string" ? new TextEncoder().encode(data) : (data as Uint8Array<ArrayBuffer>);

/** The text, if the bytes are UTF-8, and otherwise the bytes. A byte-order mark is kept. */
export function toText(bytes: Uint8Array): string | Uint8Array {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return bytes;
  }
}

/** Bytes, or text as UTF-8, as a string with one character for each byte. */
export function toBinary(data: string | Uint8Array): string {
  if (typeof data === "string" && ASCII.test(data)) return data;
  const bytes = toBytes(data);
  let binary = "";
  for (let start = 0; start < bytes.length; start += CHUNK) {
    binary += String.fromCharCode.apply(null, bytes.subarray(start, start + CHUNK) as unknown as number[]);
  }
  return binary;
}

/** Padded standard base64 of bytes, or of text as UTF-8. */
export const toBase64 = (data: string | Uint8Array): string => btoa(toBinary(data));

/** Decodes padded standard base64, with any line breaks, as {@link toText} does. Other text gives `undefined`. */
export function fromBase64(source: string): string | Uint8Array | undefined {
  let binary: string;
  try {
    binary = atob(source);
  } catch {
    return undefined;
  }
  // atob also forgives spaces and missing padding. Text of the right length and ending has neither.
  const padding = "==".slice(0, (3 - (binary.length % 3)) % 3);
  const isExact = (text: string) =>
    text.length === Math.ceil(binary.length / 3) * 4 && text.endsWith(padding);
  if (!isExact(source) && !isExact(source.replace(/[\r\n]/g, ""))) return undefined;
  if (ASCII.test(binary)) return binary;
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return toText(bytes);
}

export const toBase64Url = (bytes: Uint8Array): string =>
  toBase64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

export const toHex = (bytes: Uint8Array): string =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

export const randomHex = (bytes: number): string => toHex(crypto.getRandomValues(new Uint8Array(bytes)));

export const sha256 = async (data: string | Uint8Array): Promise<Uint8Array> =>
  new Uint8Array(await crypto.subtle.digest("SHA-256", toBytes(data)));

/** FNV-1a over UTF-16 code units: quick, and not for secrets. */
export function checksum(text: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++)
    hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash >>> 0;
}
