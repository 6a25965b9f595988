// The Markdown that models write: paragraphs, headings, code, quotes, lists, tables and rules. There is no HTML in it.
import { readInline } from "./markdown-inline.js";

const DEEPEST = 8;
const MOST_COLUMNS = 50;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => !line?.trim();
const indentOf = (line) => line.length - line.trimStart().length;
const interrupts = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line));

function endOf(lines, from, belongs) {
  let end = from;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

/** An open fence runs to the end, since the text may still be arriving. */
function code(lines, at) {
  const [, indent, fence] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  const end = endOf(lines, at + 1, (line) => !closes(line));
  const text = lines.slice(at + 1, end).map((line) => line.slice(Math.min(indent.length, indentOf(line))));
  return [{ type: "code", text: text.join("\n") }, end + 1];
}

function heading(lines, at) {
  const match = HEADING.exec(lines[at]);
  return match && [{ type: "heading", depth: match[1].length, tokens: readInline(match[2]) }, at + 1];
}

const rule = (lines, at) => RULE.test(lines[at]) && [{ type: "hr" }, at + 1];

function quote(lines, at, depth) {
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return end > at && [{ type: "blockquote", tokens: blocks(inner, depth + 1) }, end];
}

function list(lines, at, depth) {
  const first = ITEM.exec(lines[at]);
  if (!first) return null;
  const ordered = first[1] !== undefined;
  const items = [];
  let end = at;
  for (let match = first; match && (match[1] !== undefined) === ordered; match = ITEM.exec(lines[end] ?? "")) {
    const [start, width, margin] = [end, match[0].length, indentOf(lines[end])];
    end = endOf(lines, start + 1, (line) => isBlank(line) || indentOf(line) > margin + 1);
    const rest = lines.slice(start + 1, end).map((line) => line.slice(Math.min(width, indentOf(line))));
    items.push(listItem(lines[start].slice(width), rest, depth));
  }
  return [{ type: "list", ordered, start: Number(first[1]), items }, end];
}

function listItem(opening, rest, depth) {
  const task = TASK.exec(opening);
  const tokens = blocks([opening.replace(TASK, ""), ...rest], depth + 1);
  if (tokens[0]?.type === "paragraph") tokens[0].type = "text";
  return { type: "list_item", tokens: task ? [{ type: "checkbox", checked: task[1] !== " " }, ...tokens] : tokens };
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return cells.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function startsTable(lines, at) {
  if (!lines[at].includes("|") || !lines[at + 1]?.includes("|")) return false;
  const ruled = cellsOf(lines[at + 1]);
  const fits = ruled.length <= MOST_COLUMNS && ruled.length === cellsOf(lines[at]).length;
  return fits && ruled.every((cell) => /^:?-+:?$/.test(cell));
}

function table(lines, at) {
  if (!startsTable(lines, at)) return null;
  const aligns = cellsOf(lines[at + 1]).map((cell) => cell.endsWith(":") && (cell[0] === ":" ? "center" : "right"));
  const row = (line) => cellsOf(line).map((cell, column) => ({ align: aligns[column], tokens: readInline(cell) }));
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  return [{ type: "table", header: row(lines[at]), rows: lines.slice(at + 2, end).map(row) }, end];
}

function paragraph(lines, at) {
  const end = endOf(lines, at + 1, (line, index) => !isBlank(line) && !interrupts(line) && !startsTable(lines, index));
  return [{ type: "paragraph", tokens: readInline(lines.slice(at, end).join("\n").trim()) }, end];
}

function blocks(lines, depth) {
  const kinds = depth < DEEPEST ? [code, heading, rule, quote, list, table, paragraph] : [paragraph];
  const found = [];
  for (let at = endOf(lines, 0, isBlank); at < lines.length; at = endOf(lines, at, isBlank)) {
    for (const kind of kinds) {
      const [token, end] = kind(lines, at, depth) || [];
      if (!token) continue;
      found.push({ ...token, raw: lines.slice(at, end).join("\n") });
      at = end;
      break;
    }
  }
  return found;
}

export const readBlocks = (text) => blocks(text.split(/\r?\n/), 0);
