// Finds which parts of some short texts also occur in secrets that may be megabytes long. The texts
// are indexed, and each secret is read once.

/** A shorter secret would match by chance. */
const MIN_LENGTH = 4;
/** This much of a secret in a row counts as the secret, so that quoting a part of it hides that part too. */
const PIECE = 12;

const BASE = 31;
/** What the character that leaves the window weighs in the hash. */
const OLDEST_WEIGHT = Number(BigInt.asIntN(32, BigInt(BASE) ** BigInt(PIECE)));

function piecesOf(texts: readonly string[], length: number): Set<string> {
  const pieces = new Set<string>();
  for (const text of texts) {
    for (let at = 0; at + length <= text.length; at++) pieces.add(text.slice(at, at + length));
  }
  return pieces;
}

function hashOf(text: string, start: number): number {
  let hash = 0;
  for (let at = start; at < start + PIECE; at++) hash = (Math.imul(hash, BASE) + text.charCodeAt(at)) | 0;
  return hash;
}

/** The number of buckets is a power of two. */
const bucketOf = (hash: number, counts: Uint16Array): number =>
  Math.imul(hash, 0x9e3779b1) >>> (Math.clz32(counts.length) + 1);

/** Where the first piece from `start` on begins whose bucket is in use. If there is none, it is `last`. */
function nextCandidate(secret: string, start: number, last: number, counts: Uint16Array): number {
  let at = start;
  let hash = hashOf(secret, at);
  while (at < last && counts[bucketOf(hash, counts)] === 0) {
    const oldest = Math.imul(secret.charCodeAt(at), OLDEST_WEIGHT);
    hash = (Math.imul(hash, BASE) + secret.charCodeAt(at + PIECE) - oldest) | 0;
    at++;
  }
  return at;
}

/**
 * Makes a function that moves each of `wanted` that occurs in a secret to `found`. Cutting out every
 * piece of a secret would take too long, so a rolling hash first rules out nearly all of them.
 */
function pieceSearch(wanted: Set<string>, found: Set<string>): (secret: string) => void {
  const counts = new Uint16Array(2 ** Math.min(22, 6 + Math.ceil(Math.log2(wanted.size + 1))));
  for (const piece of wanted) (counts[bucketOf(hashOf(piece, 0), counts)] as number)++;
  return (secret) => {
    const last = secret.length - PIECE;
    for (let at = 0; at <= last; at++) {
      at = nextCandidate(secret, at, last, counts);
      const piece = secret.slice(at, at + PIECE);
      if (!wanted.delete(piece)) continue;
      (counts[bucketOf(hashOf(piece, 0), counts)] as number)--;
      found.add(piece);
    }
  };
}

/** The short secrets, and the pieces of long ones, that occur in `texts`. */
export function sharedPieces(texts: readonly string[], secrets: Iterable<string>): Set<string> {
  const found = new Set<string>();
  const wanted = piecesOf(texts, PIECE);
  const search = pieceSearch(wanted, found);
  const shortPieces: Set<string>[] = [];
  for (const secret of secrets) {
    const { length } = secret;
    if (length >= PIECE) {
      if (wanted.size > 0) search(secret);
    } else if (length >= MIN_LENGTH) {
      shortPieces[length] ??= piecesOf(texts, length);
      if (shortPieces[length].has(secret)) found.add(secret);
    }
  }
  return found;
}
