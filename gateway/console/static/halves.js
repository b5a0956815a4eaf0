// Some upstreams cut an emoji's surrogate pair across two chunks. The gateway counts each half as a code point, by
// holding it as a private-use stand-in (detectors/lenient_json.py). Offsets hold only if the page counts alike.

const SHIFT = 0x100000;

export const STAND_IN_PAIR = String.raw`[\u{10d800}-\u{10dbff}][\u{10dc00}-\u{10dfff}]`;

export const mend = (text) => text.replace(/\p{Cs}/gu, shiftedBy(SHIFT));

export const restore = (text) => text.replace(/[\u{10d800}-\u{10dfff}]/gu, shiftedBy(-SHIFT));

function shiftedBy(distance) {
  return (character) => String.fromCodePoint(character.codePointAt(0) + distance);
}
