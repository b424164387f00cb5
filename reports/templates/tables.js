// The operator matrix, and the coverage of Core ATen and of passes.

const GROUP_TAGS = { graph: "graphs", model: "model", lowering: "lowering" };

function matrixCell(members, filters) {
  if (!members) return el("td.none", { title: "No case ran" }, "–");
  const tally = tallyOf(members);
  const present = Object.keys(SIGNS).filter((name) => tally[name]);
  const words = present.map((name) => `${tally[name]} ${name}`).join(", ");
  const counts = present.map((name) => el(`span.${name}`, `${SIGNS[name]} ${whole(tally[name])}`));
  const link = { href: address({ ...filters, at: "cases" }), title: words, "aria-label": words };
  return el(tally.failed ? "td.has-failures" : "td", el("a", link, el("span.counts", counts), bar(tally)));
}

// A column is {heading, holds: its key in `columnOf`, filters}. `scope` has the filters of a whole row.
// Rows with the most failures come first.
function matrix(corner, members, matches, columns, columnOf, scope) {
  const wanted = new Set(matches.map((record) => record.topic));
  const rows = [...grouped(members, (record) => record.topic)]
    .filter(([topic]) => wanted.has(topic))
    .map(([topic, own]) => ({ topic, own, failed: tallyOf(own).failed }));
  if (!rows.length) return empty("Nothing matches.");
  const filters = currentFilters();
  const byName = filters.sort === "name";
  rows.sort((a, b) => (byName ? 0 : b.failed - a.failed) || byText(a.topic.name, b.topic.name));
  const body = el("tbody");
  const drawRow = ({ topic, own, failed }) => {
    const cells = grouped(own, columnOf);
    const href = address({ ...scope, topic: topic.name, at: failed ? "failures" : "cases" });
    const name = el("a.name", { href }, topic.name.split(/(?<=[_/])/).map((piece) => [piece, el("wbr")]));
    return el(
      "tr",
      el("th", { scope: "row" }, name, tagged([GROUP_TAGS[topic.group]])),
      columns.map((column) => matrixCell(cells.get(column.holds), { ...column.filters, topic: topic.name })),
    );
  };
  const more = paged(corner, rows, 15, body, drawRow, 1000);
  function resort({ target }) {
    const section = target.closest("section");
    change({ sort: byName ? "" : "name" }, "replaceState", history.state);
    section.querySelector(".sort").focus();
  }
  const head = el("thead", el("tr", el("th", corner), columns.map(({ heading }) => el("th", { scope: "col" }, heading))));
  return [
    legend(),
    el("div.card.scrolling", el("table.matrix", head, body)),
    more,
    el("button.sort", { type: "button", click: resort }, byName ? "Sort by failures" : "Sort by name"),
  ];
}

function drawOperators({ ran, matches }) {
  const cases = ran.filter(isOperatorCase);
  const columns = bySetup(cases).map(([setup]) => ({
    heading: setupName(setup),
    holds: setup,
    filters: { setup: setup.label },
  }));
  return matrix("Operator", cases, matches, columns, (record) => record.setup, { ...setupFilters(), part: "cases" });
}

function drawPasses({ ran, matches }) {
  const checks = ran.filter(isCheck);
  const present = new Set(checks.map((record) => record.part));
  const columns = Object.entries({ checks: "Implementations under test", references: "The suite's reference" })
    .filter(([part]) => present.has(part))
    .map(([part, heading]) => ({ heading, holds: part, filters: { backend: currentFilters().backend, part } }));
  return matrix("Pass or lowering", checks, matches, columns, (record) => record.part, setupFilters());
}

const OVERLOAD_STANDINGS = { failed: "with a failure", passed: "pass", declined: "declined", absent: "no case" };

function coverageOf(setup) {
  const tally = Object.fromEntries(Object.entries(setup.coverage).map(([name, overloads]) => [name, overloads.length]));
  const order = ["passed", "declined", "failed", "absent"];
  const label = (name) => el(tally[name] ? `span.${name}` : "span.none", `${SIGNS[name] ?? "·"} ${tally[name]} ${OVERLOAD_STANDINGS[name]}`);
  function link([overload, passed, failed]) {
    const href = address({ setup: setup.label, overload, at: "cases" });
    return el("a.name", { href }, overload, failed > 0 && el("span.soft", `\u00a0${failed}/${passed + failed}`));
  }
  const listing = (name) =>
    el("p.overloads", label(name), ": ", setup.coverage[name].map((each) => [name === "absent" ? el("span.name", each[0]) : link(each), " "]));
  return disclosure(
    `coverage ${setup.label}`,
    [el("span.title", setupName(setup)), bar(tally, order), el("span.counts", order.map(label))],
    () => Object.keys(OVERLOAD_STANDINGS).filter((name) => tally[name]).map(listing),
  );
}

function drawCoverage({ ran }) {
  const covering = bySetup(ran.filter((record) => record.part === "cases")).map(([setup]) => setup);
  if (!covering.length) return empty("Nothing matches.");
  const total = Object.values(covering[0].coverage).flat().length;
  const note = `Of ${total} overloads. Open a row for their names, and how many of the cases taken failed.`;
  return [el("p", note), el("div.card", covering.map(coverageOf))];
}
