// Preact, with templates that need no compiler; and state that several components share.

import { h } from "preact";
import htm from "../vendor/htm/htm.mjs";
import { useLayoutEffect, useState } from "../vendor/preact/hooks.mjs";

export { render } from "preact";
export * from "../vendor/preact/hooks.mjs";

export const html = htm.bind(h);

export function shared(value) {
  const readers = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      for (const reader of readers) reader({});
    },
    use() {
      const [, redraw] = useState();
      const seen = value;
      useLayoutEffect(() => {
        readers.add(redraw);
        if (seen !== value) redraw({});
        return () => readers.delete(redraw);
      }, []);
      return value;
    },
  };
}

export function useTitle(title) {
  useLayoutEffect(() => void (document.title = `${title} · Ebbtide`), [title]);
}

/** The size of an element, as it changes. */
export function useSize(ref) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    const measure = () => setSize({ width: element.clientWidth, height: element.clientHeight });
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return size;
}
