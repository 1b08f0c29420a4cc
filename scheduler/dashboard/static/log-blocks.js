// A window onto a log of any size: a few blocks of whole lines, with no gap between them.
import { request, withQuery } from "./api.js";

const BLOCK_BYTES = 64 * 1024;
const BLOCK_LINES = 1000;
const MOST_BLOCKS = 4;
// A progress bar is one long line that shows as a short one, so a block of those may be larger.
const [LARGEST_BLOCK, FEW_LINES] = [1024 * 1024, 40];
const [NEWLINE, RETURN] = [10, 13];

const isInCharacter = (byte) => (byte & 0xc0) === 0x80;

function lineStarts(bytes) {
  const starts = [0];
  for (let at = 0; (at = bytes.indexOf(NEWLINE, at) + 1) && at < bytes.length; ) starts.push(at);
  return starts;
}

// The cut comes after the last whole line or, in a very long one, after the last whole character.
function lastBreak(bytes) {
  let at = bytes.lastIndexOf(NEWLINE) + 1;
  if (at) return at;
  for (at = bytes.length - 1; at > bytes.length - 4 && isInCharacter(bytes[at]); ) at--;
  return Math.max(0, at);
}

// Makes windows. Each has `blocks`, and the log's `size` and `state` as last heard.
export class Reader {
  constructor(url, which, options) {
    Object.assign(this, { url, which, options });
  }

  async read(offset, length) {
    const { headers, bytes } = await request("GET", withQuery(this.url, { ...this.which, offset, length }), this.options);
    Object.assign(this, { size: +headers.get("Fairq-Size"), state: headers.get("Fairq-Log") });
    return bytes;
  }

  // `read` gives so many bytes, or all that there are.
  async enough(read) {
    for (let length = BLOCK_BYTES; ; length *= 4) {
      const bytes = await read(length);
      if (bytes.length < length || length >= LARGEST_BLOCK || !bytes.includes(RETURN) || lineStarts(bytes).length > FEW_LINES) return bytes;
    }
  }

  // One that `isOpen` reached the log's end, and is read again when that has grown.
  block(start, bytes) {
    const end = start + bytes.length;
    const isOpen = end === this.size;
    const text = new TextDecoder().decode(bytes, { stream: isOpen && !!this.state });
    return { start, end, isOpen, text, offsets: bytes.length ? lineStarts(bytes).map((at) => start + at) : [] };
  }

  async after(start) {
    const bytes = await this.enough((length) => this.read(start, length));
    const whole = start + bytes.length >= this.size ? bytes.length : lastBreak(bytes);
    return this.block(start, bytes.subarray(0, Math.min(whole, lineStarts(bytes)[BLOCK_LINES] ?? whole)));
  }

  // With `isLoose`, `end` may be anywhere in a line.
  async before(end, isLoose) {
    let start;
    let bytes = await this.enough((length) => this.read((start = Math.max(0, end - length)), end - start));
    if (isLoose) bytes = bytes.subarray(0, lastBreak(bytes));
    const starts = lineStarts(bytes).slice(start ? 1 : 0);
    const cut = starts.at(-BLOCK_LINES) ?? starts[0] ?? Math.max(0, bytes.findIndex((byte) => !isInCharacter(byte)));
    return this.block(start + cut, bytes.subarray(cut));
  }

  window(blocks, more) {
    return { blocks, size: this.size, state: this.state, ...more };
  }

  async atEnd() {
    await this.read(0, 0);
    return this.window([await this.before(this.size)]);
  }

  // `top` is the line to show first.
  async around(offset) {
    await this.read(0, 0);
    const earlier = await this.before(Math.min(offset, this.size), true);
    const blocks = [earlier, await this.after(earlier.end)].filter((block, n) => n || block.offsets.length);
    if (!blocks.at(-1).isOpen) blocks.push(await this.after(blocks.at(-1).end));
    return this.window(blocks, { top: earlier.end });
  }

  async earlier({ blocks }) {
    return this.window([await this.before(blocks[0].start), ...blocks].slice(0, MOST_BLOCKS));
  }

  async later({ blocks }) {
    const last = blocks.at(-1);
    const grown = last.isOpen ? [...blocks.slice(0, -1), await this.after(last.start)] : [...blocks];
    if (!grown.at(-1).isOpen) grown.push(await this.after(grown.at(-1).end));
    return this.window(grown.slice(-MOST_BLOCKS));
  }

  // The window stays as it is, or with `follows` reaches the end. A log that has shrunk was removed.
  async refreshed(old, follows) {
    await this.read(0, 0);
    const behind = this.size - old.blocks.at(-1).end;
    if (behind < 0 || (follows && behind > BLOCK_BYTES)) return this.atEnd();
    const next = follows && behind ? await this.later(old) : this.window(old.blocks);
    return follows && !next.blocks.at(-1).isOpen ? this.atEnd() : next;
  }
}
