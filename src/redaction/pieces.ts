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

/**
 * Makes a function that moves each of `wanted` that occurs in a secret to `found`. Cutting out every
 * piece of a secret would take too long, so a rolling hash first rules out nearly all of them.
 */
function pieceSearch(wanted: Set<string>, found: Set<string>): (secret: string) => void {
  const bits = Math.min(22, 8 + Math.ceil(Math.log2(wanted.size + 1)));
  const counts = new Uint16Array(2 ** bits);
  const bucketOf = (hash: number) => Math.imul(hash, 0x9e3779b1) >>> (32 - bits);
  for (const piece of wanted) {
    let hash = 0;
    for (let at = 0; at < PIECE; at++) hash = (Math.imul(hash, BASE) + piece.charCodeAt(at)) | 0;
    (counts[bucketOf(hash)] as number)++;
  }
  return (secret) => {
    let hash = 0;
    for (let end = 0; end < secret.length; end++) {
      const oldest = end < PIECE ? 0 : Math.imul(secret.charCodeAt(end - PIECE), OLDEST_WEIGHT);
      hash = (Math.imul(hash, BASE) + secret.charCodeAt(end) - oldest) | 0;
      if (counts[bucketOf(hash)] === 0 || end < PIECE - 1) continue;
      const piece = secret.slice(end + 1 - PIECE, end + 1);
      if (!wanted.delete(piece)) continue;
      (counts[bucketOf(hash)] as number)--;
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
