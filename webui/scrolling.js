// Keeps the end of the thread in view, until the reader scrolls away from it.
import { byId } from "./dom.js";

const scroller = byId("scroller", HTMLElement);
const jump = byId("jump", HTMLButtonElement);
let isFollowing = true;
let lastTop = 0;

function gap() {
  return scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
}

function settle() {
  // The reader may have moved since the last scroll event.
  if (scroller.scrollTop < lastTop && gap() > 2) isFollowing = false;
  if (isFollowing) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  jump.hidden = isFollowing || gap() < 80;
}

export function follow() {
  isFollowing = true;
  lastTop = 0;
  settle();
}

scroller.addEventListener("scroll", () => {
  if (scroller.scrollTop < lastTop) isFollowing &&= gap() <= 2;
  else if (scroller.scrollTop > lastTop && gap() < 40) isFollowing = true;
  lastTop = scroller.scrollTop;
  jump.hidden = isFollowing || gap() < 80;
});
// A smooth scroll starts so slowly that following would cancel it.
scroller.addEventListener(
  "wheel",
  (event) => (isFollowing &&= event.deltaY >= 0 || !scroller.scrollTop),
  { passive: true },
);
scroller.addEventListener("keydown", ({ key, target }) => {
  if (["PageUp", "ArrowUp", "Home"].includes(key) && !(target instanceof HTMLTextAreaElement))
    isFollowing = false;
});
jump.addEventListener("click", follow);
const observer = new ResizeObserver(settle);
observer.observe(byId("thread", HTMLElement));
observer.observe(scroller);
