// A program's output as lines of text nodes. Anser reads the colours.
import { html } from "./vendor/htm-preact.js";

// A log is no screen, so every escape but those of colour and style is dropped: one that erases
// would hide what was written. None of them reaches past its line.
const ESCAPE = /\x1b(?:(\[[\d;:]*m)|\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?/g;
const withOnlyStyles = (text) => text.replace(ESCAPE, (_, style) => (style ? `\x1b${style.replace(/:+/g, ";")}` : ""));

function span(text, { fg, bg, decorations }, wanted) {
  const shown = text.replace(/[\x07\x08]/g, "").replace(/[\x00-\x06\x0b-\x1f\x7f]/g, "\ufffd");
  const parts = wanted ? shown.split(wanted).map((part, n) => (n % 2 ? html`<mark>${part}</mark>` : part)) : shown;
  if (!(fg || bg || decorations.length)) return parts;
  const style = { "--fg": fg && `rgb(${fg})`, "--bg": bg && `rgb(${bg})` };
  return html`<span class=${[fg && "fg", bg && "bg", ...decorations].filter(Boolean).join(" ")} style=${style}>${parts}</span>`;
}

// A line that was drawn again after a carriage return shows as it was left, unless `redraws`.
// `search` is marked wherever it stands.
export function linesOf(text, { search, redraws } = {}) {
  const wanted = search && new RegExp(`(${search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  const lines = [[]];
  let hasReturned = false;
  for (const run of Anser.ansiToJson(withOnlyStyles(text), { remove_empty: true })) {
    for (const piece of run.content.split(/([\r\n])/).filter(Boolean)) {
      if (piece === "\n") lines.push([]);
      else if (piece !== "\r") {
        const line = lines.at(-1);
        if (hasReturned && line.length) redraws ? line.push("\n") : line.splice(0);
        line.push(span(piece, run, wanted));
      }
      hasReturned = piece === "\r";
    }
  }
  return lines;
}
