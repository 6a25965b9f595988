// JSON that keeps every digit. JavaScript would turn the account 9007199254740993 into its neighbour.

const MAY_BE_LARGE = /\d{16}|\d[eE]\+?\d/;

export class LargeNumber {
  constructor(rounded, source) {
    this.rounded = rounded;
    this.source = source;
  }

  toString() {
    return this.source ?? `about ${this.rounded}`;
  }

  toJSON() {
    return this.source ? JSON.rawJSON(this.source) : String(this);
  }
}

export function parse(text) {
  if (!MAY_BE_LARGE.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? new LargeNumber(value, context?.source)
      : value,
  );
}

/** For sending. It refuses a number that an old browser has rounded. */
export function stringify(value) {
  return JSON.stringify(value, function (key, item) {
    if (this[key] instanceof LargeNumber && !this[key].source) {
      throw new Error("This browser is too old to handle so large a number exactly. Please use a newer one.");
    }
    return item;
  });
}

export const isObject = (value) =>
  value !== null && typeof value === "object" && !Array.isArray(value) && !(value instanceof LargeNumber);
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));
/** A member of an object whose keys anyone may have chosen, `constructor` among them. */
export const own = (object, key) => (object && Object.hasOwn(object, key) ? object[key] : undefined);
