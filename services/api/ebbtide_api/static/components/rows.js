// A list of any length, of which only the rows in sight are drawn.

import { html, useLayoutEffect, useRef, useSize, useState } from "../lib/ui.js";

const SPARE = 8;

/** `reveal` is an object with the `index` of a row to bring into sight; each new object does so again. */
export function Rows({ count, row, reveal, follow, ...attributes }) {
  const box = useRef(null);
  const { height, width } = useSize(box);
  const [top, setTop] = useState(0);
  const [each, setEach] = useState(32);
  const atEnd = useRef(false);
  const scrolled = () => {
    const { scrollTop, scrollHeight, clientHeight } = box.current;
    atEnd.current = scrollTop > 0 && scrollTop + clientHeight >= scrollHeight - 2;
    setTop(scrollTop);
  };
  const scrollTo = (position) => {
    box.current.scrollTop = position;
    scrolled();
  };
  useLayoutEffect(() => setEach(parseInt(getComputedStyle(box.current).getPropertyValue("--row"))), [width]);
  useLayoutEffect(() => void (follow && atEnd.current && scrollTo(count * each)), [count]);
  useLayoutEffect(() => {
    if (!(reveal?.index >= 0)) return;
    const [from, { scrollTop, clientHeight }] = [reveal.index * each, box.current];
    scrollTo(Math.min(from, Math.max(scrollTop, from + each - clientHeight)));
  }, [reveal, each]);
  const first = Math.max(0, Math.min(Math.floor(top / each), count - Math.ceil(height / each)) - SPARE);
  const shown = Math.min(count - first, Math.ceil(height / each) + 2 * SPARE);
  return html`
    <div ref=${box} tabindex="0" onScroll=${scrolled} ...${attributes}>
      <div class="rows" role="none" style=${{ height: `${count * each}px`, paddingTop: `${first * each}px` }}>
        ${Array.from({ length: shown }, (_, at) => row(first + at))}
      </div>
    </div>
  `;
}
