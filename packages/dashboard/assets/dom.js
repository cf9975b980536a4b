// Views are plain descriptions that `render` applies to the elements already on the page, so that an
// update keeps focus, open details and the button under the pointer. Text is never parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** `key` identifies an element among its siblings. One with `mount` manages its own children. */
export function h(tag, { key, mount, ...attributes } = {}, ...children) {
  return { tag, key, mount, attributes, children };
}

const rendered = new WeakMap();

export const keyOf = (element) => rendered.get(element)?.key;

export function render(parent, ...children) {
  const existing = new Map([...parent.childNodes].map((node) => [rendered.get(node)?.id, node]));
  const views = children
    .flat(Infinity)
    .map((child, index) => ({ child, id: `${child?.tag}:${child?.key ?? `#${index}`}` }))
    .filter(({ child }) => ![undefined, null, false, ''].includes(child));
  const nodes = views.map(({ child, id }) => {
    const node = existing.get(id) ?? (child.tag ? document.createElement(child.tag) : new Text());
    existing.delete(id);
    if (child.tag) update(node, child);
    else if (node.data !== String(child)) node.data = child;
    rendered.set(node, { id, key: child.key, attributes: child.attributes });
    return node;
  });
  arrange(parent, nodes);
}

function update(element, { attributes, mount, children }) {
  const earlier = rendered.get(element)?.attributes ?? {};
  for (const name of Object.keys({ ...earlier, ...attributes })) {
    const value = attributes[name];
    if (value === earlier[name]) continue;
    if (name.startsWith('on')) element[name] = value ?? null;
    else if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  if (mount) mount(element);
  // Details that are open are being read, so their text stays as it is.
  else if (!element.open) render(element, children);
}

/** Moving an element drops its focus, so the others are moved around the one that has it. */
function arrange(parent, nodes) {
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

let isPointerDown = false;
addEventListener('pointerdown', (event) => (isPointerDown = event.button === 0));
for (const type of ['pointerup', 'pointercancel', 'contextmenu', 'blur']) {
  addEventListener(type, () => (isPointerDown = false));
}

/** Whether an update would spoil a click that has begun, or text that is selected. */
export function isInUse(element) {
  return isPointerDown || hasSelection(element);
}

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

// A forgotten selection must not make old figures pass for live ones.
document.addEventListener('selectionchange', () => {
  for (const part of document.querySelectorAll('.panel, #summary, #problems')) {
    part.classList.toggle('held', hasSelection(part));
  }
});
