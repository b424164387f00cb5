// Keeps the sections and the form in step with the URL.

const form = document.querySelector("form");
const SECTIONS = [
  ["operators", drawOperators, (record) => record.part === "cases"],
  ["failures", drawFailures, () => true],
  ["coverage", drawCoverage, (record) => record.core.length],
  ["passes", drawPasses, isCheck],
  ["accuracy", drawAccuracy, (record) => record.part === "cases" && metric(record, "bound_used") !== null],
  ["latency", drawLatency, (record) => data.timed[record.index] || data.costs[record.index]],
  ["cases", drawCases, () => true],
].map(([id, draw, needs]) => ({ node: document.getElementById(id), draw, present: records.some(needs) }));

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
  const chip = (name) =>
    el("button.chip", { type: "button", title: "Remove", click: () => change({ [name]: "" }) }, `${name}: ${filters[name]} ×`);
  const clear = el("button", { type: "button", click: () => go("#") }, "Clear all");
  const total = counted(records.length, "record");
  const status = view.filtered ? [`${whole(view.matches.length)} of ${total}`, ...active.map(chip), clear] : [total];
  document.getElementById("filters").replaceChildren(...status);
}

function follow() {
  drawSections();
  document.getElementById(currentFilters().at)?.scrollIntoView();
}

function go(hash, method = "pushState") {
  history[method](null, "", hash);
  drawSections();
}

function change(changes, method) {
  go(address({ ...currentFilters(), ...changes, at: "" }), method);
}

function offer(name, choices) {
  form.elements[name].append(...choices.map(([value, label]) => el("option", { value }, label ?? value)));
  form.elements[name].hidden = choices.length < 2;
}

function navigationLink(node, label = node.querySelector("h2").textContent) {
  function click(event) {
    event.preventDefault();
    history.replaceState(null, "", address({ ...currentFilters(), at: node.id }));
    node.scrollIntoView();
  }
  return el("a", { href: address({ at: node.id }), click }, label);
}

for (const name of ["backend", "precision", "target"]) {
  offer(name, [...new Set(setups.map((setup) => setup[name]))].filter(Boolean).map((value) => [value]));
}
offer("verdict", [
  ["failed", "any failure"],
  ["new", "new failure"],
  ["known", "known defect"],
  ...Object.entries(STANDINGS).map(([verdict, standing]) => [standing, verdict]),
  ...data.tabled.verdict.table.filter((verdict) => !STANDINGS[verdict]).map((verdict) => [verdict]),
]);
document.querySelector("nav").append(
  navigationLink(document.getElementById("answer"), "Answer"),
  ...SECTIONS.filter(({ present }) => present).map(({ node }) => navigationLink(node)),
  navigationLink(document.getElementById("environment")),
);
form.addEventListener("submit", (event) => event.preventDefault());
// Typing leaves one entry in the history, not one for each letter.
form.addEventListener("input", ({ target: { name, value } }) =>
  change({ [name]: value }, name === "q" && currentFilters().q ? "replaceState" : "pushState"),
);
addEventListener("hashchange", follow);
// A link to where the page already is fires no hashchange.
addEventListener("click", ({ target }) => target.closest("a:not(nav a)")?.hash === location.hash && follow());
for (const [event, state] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    printing = state;
    drawSections();
  });
}
document.getElementById("explorer").hidden = false;
follow();
