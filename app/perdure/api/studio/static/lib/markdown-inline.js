// The Markdown within a line. Every pattern's reach is bounded, so hostile text costs no more than ordinary text.
const DEEPEST = 6;
const WORD = /[\p{L}\p{N}]/u;
const MAY_START = /[\\`![<*_~\n]|https?:\/\//g;
const LINK =
  /(!?)\[((?:[^[\]\n]|\[[^[\]\n]{0,200}\]){0,500})\]\(<?((?:[^\s()<>]|\([^\s()]{0,200}\)){1,2000})>?(?: "[^"\n]{0,200}")?\)/y;

const linkTo = (href) => ({ type: "link", href, tokens: [{ type: "escape", text: href }] });
const wrapping = (type) => (match, read) => ({ type, tokens: read(match[2]) });

/** @type {[RegExp, (match: RegExpExecArray, read: (inner: string) => object[]) => object][]} */
const RULES = [
  [/\\([!-/:-@[-`{-~])/y, (match) => ({ type: "escape", text: match[1] })],
  [/(`{1,4})(?!`)([^\n]{0,1000}?[^`\n])\1(?!`)/y, (match) => ({ type: "codespan", text: match[2].trim() })],
  [
    LINK,
    ([, bang, text, href], read) => (bang ? { type: "image", href, text } : { type: "link", href, tokens: read(text) }),
  ],
  [/<(https?:\/\/[^\s<>]{1,2000})>/y, (match) => linkTo(match[1])],
  [/https?:\/\/[^\s<>"]{0,2000}[^\s<>".,:;!?)\]*_~']/y, (match) => linkTo(match[0])],
  [/(\*\*|__)(?!\s)([^\n]{0,1000}?\S)\1(?![*_])/y, wrapping("strong")],
  [/(\*)(?![\s*])((?:[^*\n]|\*\*[^*\n]{1,200}\*\*){1,1000})(?<!\s)\*/y, wrapping("em")],
  [/(_)(?![\s_])([^\n]{0,1000}?[^\s_])_(?![\p{L}\p{N}_])/uy, wrapping("em")],
  [/(~~)(?!\s)([^\n]{0,1000}?\S)~~/y, wrapping("del")],
  [/\n/y, () => ({ type: "br" })],
];

export function readInline(text, depth = 0) {
  const tokens = [];
  let taken = 0;
  for (const { index } of depth < DEEPEST ? text.matchAll(MAY_START) : []) {
    if (index < taken || (text[index] === "_" && WORD.test(text[index - 1] ?? ""))) continue;
    for (const [pattern, make] of RULES) {
      pattern.lastIndex = index;
      const match = pattern.exec(text);
      if (!match) continue;
      tokens.push(
        { type: "text", text: text.slice(taken, index) },
        make(match, (inner) => readInline(inner, depth + 1)),
      );
      taken = index + match[0].length;
      break;
    }
  }
  return [...tokens, { type: "text", text: text.slice(taken) }];
}
