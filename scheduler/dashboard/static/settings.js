// Adding, editing and deleting what has a name: users, projects, pools and the like.
import { Ask, sends } from "./actions.js";
import { get } from "./api.js";
import { field } from "./fields.js";
import { html } from "./vendor/htm-preact.js";

export const pathOf = (kind, name) => `/${kind === "QOS" ? "qos" : `${kind}s`}/${encodeURIComponent(name)}`;
const EMPTY = "An empty field has its default, or no limit.";

// A PUT would change one that is there already.
async function checkIsFree(kind, name) {
  const found = await get(pathOf(kind, name)).catch((error) => {
    if (error.code !== "not_found") throw error;
  });
  if (found) throw new Error(`There is a ${kind} ${name} already: edit that one.`);
}

// `prepare` may turn the values into what is sent.
export function Add({ kind, fields, prepare = (values) => values, children = EMPTY }) {
  const add = async (send, { name, ...values }) => {
    if (!name) throw new Error("It needs a name.");
    await checkIsFree(kind, name);
    await send("PUT", pathOf(kind, name), prepare(values));
    return `Added ${name}.`;
  };
  const all = [field("name", "Name", "text", { required: true }), ...fields];
  return html`<${Ask} label="Add ${kind}" title="A new ${kind}" verb="Add" fields=${all} act=${add}>${children}<//>`;
}

// `prepare` may turn the changed values into another patch.
export function Edit({ kind, of, fields, prepare = (values) => values }) {
  const save = async (send, values, before) => {
    if (!Object.keys(values).length) return "Nothing was changed.";
    await get(pathOf(kind, of.name)); // A PUT would bring one back that has been deleted.
    const { removed_members: removed } = await send("PUT", pathOf(kind, of.name), prepare(values, before));
    return removed?.length ? `Saved. No longer in it: ${removed.join(", ")}.` : "Saved.";
  };
  return html`<${Ask} label="Edit" about="${kind} ${of.name}" title="The ${kind} ${of.name}" verb="Save" fields=${fields} present=${of} act=${save}>${EMPTY}<//>`;
}

export const Delete = ({ kind, name, path = pathOf(kind, name), children }) => html`<${Ask} label="Delete" kind="danger"
  about="${kind} ${name}" title="Delete the ${kind} ${name}?" act=${sends("DELETE", path)}>${children}<//>`;
