// The viewer of a log. It follows the end until the reader moves away, and then keeps their place.
import { Answer, Button, useAction } from "./actions.js";
import { link, query, remember } from "./address.js";
import { linesOf } from "./ansi.js";
import { get, withQuery } from "./api.js";
import { size } from "./format.js";
import { Loaded, SLOW_MS, useLoad } from "./loading.js";
import { Reader } from "./log-blocks.js";
import { Card, Empty, submitted } from "./parts.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/htm-preact.js";

const FOLLOW_MS = 1000;
const NOTE_MS = 300;
// More is read when an end of the window is this near.
const NEAR_PX = 1500;

const isAtBottom = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
const lineAt = (box, offset) => box.querySelector(`[data-at="${offset}"]`);

// Gives the first line in view, and how far it is from the top.
function placeIn(box) {
  const line = [...box.querySelectorAll("[data-at]")].find((each) => each.offsetTop + each.offsetHeight > box.scrollTop + 1);
  return line && { offset: +line.dataset.at, below: line.offsetTop - box.scrollTop };
}

// `files` are those that the job writes to instead. With `isWanted`, it is brought into view.
export function Log({ path, attempt, node, isLast, files, isWanted }) {
  const which = { attempt, node };
  // `wish` is the move that is being made: it is given a Reader, and the present window.
  const reading = useRef(null);
  reading.current ??= query().at ? { wish: (reader) => reader.around(+query().at || 0) } : { follows: true };
  const own = Object.assign(reading.current, { isLast });
  const read = async (options) => {
    const { wish, follows, shown } = own;
    const reader = new Reader(`/api/v1${path}/log`, which, options);
    const next = await (wish ? wish(reader, shown) : shown ? reader.refreshed(shown, follows) : reader.atEnd());
    if (options.signal.aborted) return next;
    own.wish = null;
    // The reader may have scrolled away meanwhile.
    return (own.shown = !wish && shown && !own.follows && next.size >= shown.size ? reader.window(shown.blocks) : next);
  };
  const loaded = useLoad(read, path, !own.shown || own.shown.state ? FOLLOW_MS : SLOW_MS);
  const move = (wish, follows = false) => {
    Object.assign(own, { wish, follows });
    loaded.reload();
  };
  const whyEmpty = (state) => ({ removed: "This log has been removed, because of its age.", live: "It has written nothing yet." })[state] ?? "It wrote nothing.";
  const download = loaded.data?.size > 0 && html`<a href=${link(`/api/v1${path}/log`, which)} download="${path.match(/\d+/g).join(".")}.log">Download</a>`;
  return html`<${Card} title="Log of attempt ${attempt}${node >= 0 ? `, node ${node}` : ""}" aside=${download}>
    ${files.length > 0 && html`<p class="notice">It writes to ${files.join(" and ")}. What goes there is not in this log.</p>`}
    <${Loaded} from=${loaded} what="the log">${(shown) => shown.size
      ? html`<${Viewer} shown=${shown} attempt=${attempt} isWanted=${isWanted} own=${own} move=${move} isStale=${loaded.isStale} find=${(more) => get(withQuery(`${path}/log/search`, { ...which, ...more }))} />`
      : (!files.length || shown.state === "removed") && html`<${Empty} says=${whyEmpty(shown.state)} />`}<//>
  <//>`;
}

function Block({ block, search, redraws, found }) {
  const isFound = found >= block.start && found < block.end;
  return useMemo(() => {
    const lines = linesOf(block.text, { search, redraws });
    const marked = isFound && block.offsets.findLast((at) => at <= found);
    return html`<div>${block.offsets.map((at, n) => html`<div data-at=${at} class=${at === marked ? "found" : undefined}>${lines[n]}</div>`)}</div>`;
  }, [block, search, redraws, isFound && found]);
}

function Viewer({ shown, attempt, isWanted, own, move, isStale, find }) {
  const box = useRef();
  const [[search, found], setFound] = useState(["", -1]);
  const [redraws, setRedraws] = useState(false);
  const [position, setPosition] = useState(0);
  const [first, last] = [shown.blocks[0], shown.blocks.at(-1)];
  const hasLater = last.end < shown.size;

  // The reader's place is measured before the lines change, and put back after.
  const before = box.current && placeIn(box.current);
  useLayoutEffect(() => {
    const place = shown.top >= 0 ? { offset: shown.top, below: 0 } : before;
    const line = place && lineAt(box.current, place.offset);
    if (own.follows || shown.top === shown.size) box.current.scrollTop = box.current.scrollHeight;
    else if (line && line.offsetTop - box.current.scrollTop !== place.below) box.current.scrollTop = line.offsetTop - place.below;
    if (shown.top >= 0 && found >= 0) revealMatch(box.current);
    own.scrollTop = box.current.scrollTop;
    delete shown.top;
    noteSoon();
  }, [shown.blocks, redraws]);

  const notePlace = () => {
    const offset = placeIn(box.current)?.offset ?? 0;
    setPosition(offset);
    remember(own.follows ? { at: "", attempt: own.isLast ? "" : attempt } : { at: offset, attempt });
  };
  const noteSoon = () => {
    clearTimeout(own.noting);
    own.noting = setTimeout(notePlace, NOTE_MS);
  };
  useEffect(() => () => clearTimeout(own.noting), []);
  useEffect(() => void (isWanted && !scrollY && box.current.scrollIntoView({ block: "nearest" })), []);
  const [earlier, later] = [(reader, old) => reader.earlier(old), (reader, old) => reader.later(old)];
  const onScroll = ({ target }) => {
    noteSoon();
    const isUpwards = target.scrollTop < own.scrollTop;
    if (target.scrollTop === own.scrollTop) return; // That was our own doing.
    own.scrollTop = target.scrollTop;
    own.follows = isAtBottom(target) && (own.follows || !hasLater);
    if (own.wish || own.follows) return;
    if (isUpwards && target.scrollTop < NEAR_PX && first.start) move(earlier);
    if (!isUpwards && target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_PX && hasLater) move(later);
  };
  const jump = (offset) => move((reader) => reader.around(offset));
  const toEnd = () => move((reader) => reader.atEnd(), true);
  const onKeyDown = (event) => {
    if (!["Home", "End"].includes(event.key)) return;
    event.preventDefault();
    event.key === "Home" ? jump(0) : toEnd();
  };

  const next = async (text, backwards) => {
    const offsets = shown.blocks.flatMap((block) => block.offsets);
    const isFurther = text === search && offsets.includes(found);
    const from = isFurther ? (backwards ? found : (offsets.find((at) => at > found) ?? last.end)) : own.follows && !backwards ? 0 : (placeIn(box.current)?.offset ?? 0);
    const direct = await findFrom(find, text, own.follows && backwards && !isFurther ? shown.size : from, backwards);
    const offset = direct ?? (await findFrom(find, text, backwards ? shown.size : 0, backwards));
    setFound([text, offset ?? -1]);
    if (offset === null) throw new Error("It is not in this log.");
    jump(offset);
    return direct === null ? `Went on from the ${backwards ? "end" : "start"}.` : "";
  };
  const status = isStale ? null : { live: own.follows ? "live, following" : "live", capped: "at its cap" }[shown.state];
  return html`<div class="row apart">
      <${Finder} next=${next} />
      <span class="links">
        <label class="check"><input type="checkbox" checked=${redraws} onChange=${() => setRedraws(!redraws)} />Redrawn lines</label>
        <button onClick=${() => jump(0)}>Start</button>
        <input type="range" aria-label="Place in the log" max=${shown.size} step=${Math.ceil(shown.size / 200)}
          ref=${(slider) => slider && !slider.matches(":active") && (slider.value = own.follows ? shown.size : position)}
          onChange=${({ target }) => (setPosition(+target.value), jump(+target.value))} />
        <button onClick=${toEnd}>End</button>
        <span class="quiet">${size(shown.size)}${status && ` · ${status}`}</span>
      </span>
    </div>
    ${shown.state === "capped" && html`<p class="warning">This log has reached its cap, and shows nothing new. Its end is added when the job ends.</p>`}
    <div class="log" role="log" aria-live="off" tabindex="0" ref=${box} onScroll=${onScroll} onKeyDown=${onKeyDown}>
      ${first.start > 0 && html`<button key="earlier" class="repeats" onClick=${() => move(earlier)}>Earlier</button>`}
      ${shown.blocks.map((block) => html`<${Block} key=${block.start} block=${block} search=${search} redraws=${redraws} found=${found} />`)}
      ${hasLater && !own.follows && html`<button key="later" class="repeats" onClick=${() => move(later)}>Later</button>`}
    </div>`;
}

// Scrolls to the match itself, since its line may be very long, and leaves some lines above it.
function revealMatch(box) {
  const match = box.querySelector(".found mark") ?? box.querySelector(".found");
  if (match) box.scrollTop = match.offsetTop - box.clientHeight / 3;
  box.scrollIntoView({ block: "nearest" });
}

async function findFrom(find, text, offset, backwards) {
  let answer = { resume: offset };
  while (answer.resume !== null) answer = await find({ text, offset: answer.resume, backwards });
  return answer.found;
}

function Finder({ next }) {
  const form = useRef();
  const action = useAction((_, backwards) => {
    const text = form.current.elements.text.value.trim();
    return text && next(text, backwards);
  }, { restMs: 0 });
  return html`<form class="row" role="search" ref=${form} onSubmit=${submitted(() => action.run(false))}>
    <input name="text" type="search" maxlength="256" aria-label="Find in the log" placeholder="Find in the log" />
    <${Button} action=${action} class="repeats">Next<//>
    <${Button} action=${action} class="repeats" type="button" onClick=${() => action.run(true)}>Previous<//>
    <${Answer} of=${action} />
  </form>`;
}
