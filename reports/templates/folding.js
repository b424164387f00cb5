// Lists that show more, and entries that open. What is unfolded is kept in the history's entry, so Back finds it so.

let printing = false;

const recalled = (key) => (printing ? undefined : history.state?.[key]);
const remember = (key, value) => history.replaceState({ ...history.state, [key]: value }, "");

function focusOn(node, options) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus(options);
}

// Long lists are drawn a page at a time. What is left out is always counted, on paper too.
function paged(key, items, size, parent, draw, printSize = size) {
  let shown = 0;
  function show(count) {
    const added = items.slice(shown, shown + count).map(draw);
    filled(parent, {}, added);
    shown += count;
    more.hidden = shown >= items.length;
    more.textContent = `${whole(items.length - shown)} more`;
    return added;
  }
  function click() {
    const [first] = show(Math.max(size, 300));
    remember(`shown ${key}`, shown);
    focusOn(first.querySelector("summary, a") ?? first);
  }
  const more = el("button.more", { type: "button", click });
  show(printing ? printSize : (recalled(`shown ${key}`) ?? size));
  return more;
}

// The body is built when it is first opened.
function disclosure(key, summary, body, open = false) {
  const node = el("details", el("summary", { click: () => remember(`open ${key}`, !node.open) }, summary));
  const fill = () => node.open && node.children.length === 1 && node.append(el("div", body()));
  node.addEventListener("toggle", fill);
  node.open = recalled(`open ${key}`) ?? open;
  fill();
  return node;
}
