// A window onto a log of any size, which follows its end unless the reader moves it.
import { here, query, request, root, usePolling, withQuery } from "./data.js";
import { size } from "./format.js";
import { Card, Empty } from "./parts.js";
import { html, useLayoutEffect, useMemo, useRef } from "./vendor/htm-preact.js";

const WINDOW_BYTES = 128 * 1024;
const FOLLOW_MS = 1000;
const ESCAPE = /\x1b(?:\[([\d;:?]*)([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(.|.)?/;

function restyle(style, text) {
  const codes = text.split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) style = {};
    else if (code === 1 || code === 22) style.bold = code === 1;
    else if (code === 39) style.colour = undefined;
    else if (/^[39][0-7]$/.test(code)) style.colour = code % 10;
    else if (code === 38 || code === 48) {
      const [index] = codes.splice(0, codes.shift() === 5 ? 1 : 3).map((n, _, all) => (all.length === 1 && n < 16 ? n % 8 : undefined));
      if (code === 38) style.colour = index;
    }
  }
  return style;
}

// Colours are kept, other escapes dropped, and a line that was redrawn shows as it was left.
export function terminal(text) {
  const lines = text.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "");
  const pieces = lines.join("\n").split(ESCAPE);
  const nodes = [];
  let style = {};
  for (let at = 0; at < pieces.length; at += 3) {
    const shown = pieces[at].replace(/[\x00-\x08\x0b-\x1f\x7f]/g, "\ufffd");
    const classes = [style.bold && "bold", style.colour >= 0 && `ansi${style.colour}`].filter(Boolean).join(" ");
    if (shown) nodes.push(classes ? html`<span class=${classes}>${shown}</span>` : shown);
    if (pieces[at + 2] === "m") style = restyle(style, pieces[at + 1]);
  }
  return nodes;
}

export function Log({ path, attempt, isLive }) {
  const pinned = query().at && +query().at;
  const following = !(pinned >= 0);
  const url = `/api/v1${path}/log`;
  const last = useRef();
  const read = async () => {
    const known = last.current?.key === `${attempt} ${pinned}` && last.current;
    if (known) {
      const response = await request("GET", withQuery(url, { attempt, length: "0" }));
      if (+response.headers.get("Fairq-Size") === known.total) return known;
    }
    const response = await request("GET", withQuery(url, { attempt, offset: following ? -WINDOW_BYTES : pinned, length: WINDOW_BYTES }));
    const [start, total] = ["Offset", "Size"].map((name) => +response.headers.get(`Fairq-${name}`));
    return (last.current = { key: `${attempt} ${pinned}`, start, total, text: await response.text() });
  };
  const { start = 0, total, text = "" } = usePolling(read, [path, attempt, pinned, isLive], isLive ? FOLLOW_MS : 1e9).data ?? {};
  const nodes = useMemo(() => terminal(text), [text]);

  const [box, atEnd] = [useRef(), useRef(true)];
  useLayoutEffect(() => {
    if (box.current && following && atEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [text]);
  const onScroll = ({ target }) => (atEnd.current = target.scrollHeight - target.scrollTop < target.clientHeight + 30);
  const move = (label, at) => html`<a href=${here({ at: at === null ? "" : String(Math.max(0, at)) })}>${label}</a>`;
  const aside = total > 0 && html`<span class="links">
    <span>${total > WINDOW_BYTES && `from ${size(start)} of `}${size(total)}${isLive && following && " · live"}</span>
    ${start > 0 && [move("Start", 0), move("Earlier", start - WINDOW_BYTES)]}
    ${start + WINDOW_BYTES < total && move("Later", start + WINDOW_BYTES)} ${!following && move("End", null)}
    <a href=${withQuery(root + url, { attempt })} download="${path.match(/\d+/g).join(".")}.log">Download</a>
  </span>`;
  return html`<${Card} title="Log of attempt ${attempt}" aside=${aside}>
    ${total === 0
      ? html`<${Empty} says=${isLive ? "It has written nothing yet." : "It wrote nothing."} />`
      : html`<pre class="log" role="log" aria-live="off" tabindex="0" ref=${box} onScroll=${onScroll}>${nodes}</pre>`}
  <//>`;
}
