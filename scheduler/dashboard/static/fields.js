// The fields of forms. Each has a name, a label, a kind, and perhaps a hint or choices.
import { zone } from "./format.js";
import { html } from "./vendor/htm-preact.js";

// A browser's own field for numbers would drop the comma of 2,5, and send 25.
function readNumber(text) {
  if (/^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text)) return Number(text);
  throw new Error(`write a number as in 2.5 or 1000, not ${text}`);
}

const asLocalInput = (time) => new Date(Date.parse(time) - new Date(time).getTimezoneOffset() * 60000).toISOString().slice(0, 16);

// For each kind: how a value is shown as text, how that is read back, and its input's attributes.
const KINDS = {
  text: [String, (text) => text, {}],
  number: [String, readNumber, { inputmode: "decimal" }],
  names: [(names) => names.join(", "), (text) => text.split(/[\s,;]+/).filter(Boolean), {}],
  time: [asLocalInput, (text) => new Date(text).toISOString(), { type: "datetime-local" }],
  lines: [String, (text) => text],
  json: [(value) => JSON.stringify(value, null, 2), JSON.parse],
  check: [(isOn) => (isOn ? "on" : ""), Boolean],
};

export const field = (name, label, kind = "text", more = {}) => ({ name, label, kind, ...more });
const shown = ({ kind }, value) => (value == null ? "" : KINDS[kind][0](value));

export function Field({ field, value }) {
  const { name, label, kind, choices, required, hint = kind === "time" ? `In ${zone()}` : undefined } = field;
  const text = shown(field, value);
  if (kind === "check") return html`<label class="check"><input type="checkbox" name=${name} defaultChecked=${!!value} />${label}</label>`;
  const common = { name, required, autocomplete: "off", autocapitalize: "none", "aria-label": label, "aria-description": hint };
  const input = choices
    ? html`<select ...${common}>${choices.map((choice) => html`<option value=${choice} defaultSelected=${choice === text}>${choice}</option>`)}</select>`
    : ["json", "lines"].includes(kind)
      ? html`<textarea ...${common} rows=${Math.min(12, text.split("\n").length + 1)} defaultValue=${text} />`
      : html`<input ...${common} ...${KINDS[kind][2]} defaultValue=${text} />`;
  return html`<label class=${["json", "lines", "names"].includes(kind) ? "whole" : undefined}>${label}${input}${hint && html`<small>${hint}</small>`}</label>`;
}

// Only these are sent, so that what another has changed meanwhile stays. An emptied field is null.
export function changedValues(fields, present, form) {
  const typed = new FormData(form);
  const values = {};
  for (const each of fields) {
    const text = (typed.get(each.name) ?? "").trim();
    if (text === shown(each, present[each.name]).trim()) continue;
    try {
      values[each.name] = text || each.kind === "check" ? KINDS[each.kind][1](text) : null;
    } catch (error) {
      throw new Error(`${each.name}: ${error.message}`);
    }
  }
  return values;
}

// The server begins a refusal with the name of the field, which here has a label.
export function fieldOf(error, fields) {
  const [prefix, name] = error.message.match(/^(?:add_|remove_)?(\w+)(?=[:.[])/) ?? [];
  const found = fields.find((each) => each.name === name);
  return found && { name, message: found.label + error.message.slice(prefix.length) };
}
