// Folds any number of changes into one drawing of the page.

let draw = () => {};
let isDue = false;

/** @param {() => void} drawer */
export function drawWith(drawer) {
  draw = drawer;
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}
