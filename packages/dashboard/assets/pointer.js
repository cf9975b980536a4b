// Where the operator is about to click or tap, so that updates can leave that place alone.

const CONTROL = ':is(a, button, summary, input, select)';

/** A finger leaves no pointer behind. This long, it may come back to what it has touched. */
const TOUCH_MILLIS = 15_000;

/** A pointer that has moved within this time is taken to be on its way to a control. */
const AIMING_MILLIS = 3_000;

let latest;
for (const type of ['pointerdown', 'pointermove']) {
  addEventListener(type, ({ target, pointerType }) => {
    latest = { target, isTouch: pointerType === 'touch', at: performance.now() };
  });
}
// The touch has become a scroll.
addEventListener('pointercancel', () => (latest = undefined));

/** The control that is under the mouse, or that was just touched. */
export function pointedControl(within) {
  if (!latest?.isTouch) return within.querySelector(`${CONTROL}:hover`);
  const control = latest.target.closest(CONTROL);
  return performance.now() - latest.at < TOUCH_MILLIS && within.contains(control) ? control : null;
}

export function isAimingAt(element) {
  const isMoving = performance.now() - latest?.at < AIMING_MILLIS;
  return pointedControl(element) !== null || (isMoving && element.contains(latest.target));
}

// The first half of a double click may open or close a dialog, or remove a row. The second half must
// not press, follow or select whatever is in that place by then.
let firstPressed;
for (const type of ['mousedown', 'click']) {
  addEventListener(
    type,
    (event) => {
      const control = event.target.closest?.('a, button');
      if (type === 'mousedown' && event.detail === 1) firstPressed = control;
      if (event.detail < 2 || !firstPressed || control === firstPressed) return;
      event.preventDefault();
      event.stopPropagation();
    },
    { capture: true },
  );
}
