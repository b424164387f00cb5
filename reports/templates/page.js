// Keeps the sections and the form in step with the URL.

const form = document.querySelector("form");
const statusLine = document.getElementById("filters");
const SECTIONS = [
  ["operators", drawOperators, isOperatorCase],
  ["models", drawModels, (record) => record.model],
  ["failures", drawFailures, () => true],
  ["coverage", drawCoverage, (record) => record.core.length],
  ["passes", drawPasses, isCheck],
  ["accuracy", drawAccuracy, hasBound],
  ["latency", drawLatency, (record) => data.timed[record.index] || data.costs[record.index]],
  ["cases", drawCases, () => true],
].map(([id, draw, needs]) => ({ node: document.getElementById(id), draw, present: records.some(needs) }));
const PLACES = [
  document.getElementById("answer"),
  ...SECTIONS.filter(({ present }) => present).map(({ node }) => node),
  document.getElementById("environment"),
];

function drawSections() {
  const filters = currentFilters();
  const active = Object.keys({ ...SETUP_FILTERS, ...CASE_FILTERS }).filter((name) => filters[name]);
  const ran = matching(records, SETUP_FILTERS, filters);
  const view = { ran, matches: matching(ran, CASE_FILTERS, filters), filtered: active.length > 0 };
  for (const { node, draw, present } of SECTIONS) {
    node.hidden = !present;
    if (present) node.lastElementChild.replaceWith(el("div", draw(view)));
  }
  for (const field of form.elements) field.value = filters[field.name] ?? "";
  for (const link of document.querySelectorAll("nav a")) link.href = address({ ...filters, at: link.dataset.place });
  const total = counted(records.length, "record");
  statusLine.replaceChildren(...(view.filtered ? [`${whole(view.matches.length)} of ${total}`, ...chips(active)] : [total]));
}

function chips(active) {
  const filters = currentFilters();
  const without = (names) => () => {
    change(Object.fromEntries(names.map((name) => [name, ""])));
    focusOn(statusLine, { preventScroll: true });
  };
  const chip = (name) => el("button.chip", { type: "button", title: "Remove", click: without([name]) }, `${name}: ${filters[name]} ×`);
  return [...active.map(chip), el("button", { type: "button", click: without(active) }, "Clear all")];
}

// The sections change their heights, so the one that was being read is brought back.
function change(changes, method = "pushState", unfolded = null) {
  const reading = sectionInView();
  history[method](unfolded, "", address({ ...currentFilters(), ...changes, at: "" }));
  drawSections();
  if (reading) scrollUnderToolbar(reading);
}

// After Back, the browser restores the scrolling, and the focus returns to the link that was followed.
function arrive() {
  drawSections();
  const followed = [...document.links].find((link) => link.getAttribute("href") === recalled("followed"));
  const place = PLACES.find(({ id }) => id === currentFilters().at);
  if (followed) followed.focus();
  else if (place) reveal(place);
}

function followLink(event) {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const href = link.getAttribute("href");
  if (link.dataset.place) {
    history.replaceState({ ...history.state, followed: undefined }, "", href);
    reveal(document.getElementById(link.dataset.place));
  } else {
    remember("followed", href);
    history.pushState(null, "", href);
    arrive();
  }
}

function offer(name, choices) {
  form.elements[name].append(...choices.map(([value, label]) => el("option", { value }, label ?? value)));
  form.elements[name].hidden = choices.length < 2;
}

for (const name of ["backend", "precision", "target"]) {
  offer(name, [...new Set(setups.map((setup) => setup[name]))].filter(Boolean).map((value) => [value]));
}
offer("verdict", [
  ["failed", "any failure"],
  ...Object.entries(EXCUSES),
  ...Object.entries(STANDINGS).map(([verdict, standing]) => [standing, verdict]),
  ...data.tabled.verdict.table.filter((verdict) => !STANDINGS[verdict]).map((verdict) => [verdict]),
]);
for (const place of PLACES) {
  const label = place.id === "answer" ? "Answer" : place.querySelector("h2").textContent;
  document.querySelector("nav").append(el("a", { "data-place": place.id }, label));
}
form.addEventListener("submit", (event) => event.preventDefault());
// Typing leaves one entry in the history, not one for each letter.
form.addEventListener("input", ({ target: { name, value } }) =>
  change({ [name]: value }, name === "q" && currentFilters().q ? "replaceState" : "pushState"),
);
addEventListener("click", followLink);
addEventListener("popstate", arrive);
for (const [event, state] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    printing = state;
    drawSections();
  });
}
document.getElementById("explorer").hidden = false;
arrive();
