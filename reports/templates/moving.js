// Keeps what the reader looks at, and what has the focus, in view and clear of the toolbar.

const topBar = document.querySelector(".toolbar");
const GAP = 8;

const covered = () => (getComputedStyle(topBar).position === "sticky" ? topBar.offsetHeight : 0);
const scrollUnderToolbar = (node) => scrollBy(0, node.getBoundingClientRect().top - covered() - GAP);

function reveal(section) {
  scrollUnderToolbar(section);
  focusOn(section.querySelector("h1, h2"), { preventScroll: true });
}

// None until the toolbar has stuck to the top.
function sectionInView() {
  if (!covered() || topBar.getBoundingClientRect().top > 0.5) return undefined;
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  return sections.find((section) => section.getBoundingClientRect().bottom > covered() + GAP) ?? sections.at(-1);
}

addEventListener("focusin", ({ target }) => {
  const hidden = target.getBoundingClientRect().top < covered();
  if (hidden && target.matches(":is(main, footer) :focus-visible")) scrollUnderToolbar(target);
});
