// A row for each model and what ran it, accuracy against latency, and the error from layer to layer.

const MODEL_FIGURES = { accuracy: "Accuracy", delegated: "Delegated", latency: "Latency", size: "Size", memory: "Memory" };

function modelSetup({ setup, model }) {
  const tags = [model.threads > 1 && counted(model.threads, "thread"), model.baseline && "baseline"];
  return [setupName(setup), tagged(tags)];
}

function modelRow(record) {
  const { cells } = record.model;
  const href = address({ case: record.id, setup: record.setup.label, at: record.cause ? "failures" : "cases" });
  return el(
    "tr",
    el("th", { scope: "row" }, el("a.name", { href }, record.id)),
    labelled("td", "On", modelSetup(record)),
    labelled(`td.${record.standing}`, "Verdict", `${SIGNS[record.standing]} ${cells.verdict}`),
    Object.entries(MODEL_FIGURES).map(([name, heading]) => labelled("td.number", heading, cells[name])),
  );
}

// Round ticks, at least two, from below the least value to above the greatest.
function linearAxis(values) {
  const [least, greatest] = [Math.min(...values), Math.max(...values)];
  const span = Math.max(greatest - least, Math.abs(greatest) / 50) || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 2));
  const step = unit * [1, 2, 5, 10].find((factor) => span / (unit * factor) <= 4);
  const [low, high] = [Math.floor(least / step), Math.floor(greatest / step) + 1];
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => Number(((low + at) * step).toPrecision(10)));
  return { ticks, share: (value) => (value / step - low) / (high - low) };
}

function tradeOff(members) {
  const points = members.map((record) => record.model.point);
  const [{ title, measure }] = points;
  const [left, right, top, base] = [46, 368, 12, 160];
  const [across, up] = [timeAxis(points.map((point) => point.latency_ms)), linearAxis(points.map((point) => point.accuracy))];
  const x = (time) => left + across.share(time) * (right - left);
  const y = (accuracy) => base - up.share(accuracy) * (base - top);
  const mark = ({ latency_ms, accuracy }, number) =>
    svg(
      "g",
      { class: "point", transform: `translate(${x(latency_ms)} ${y(accuracy)})` },
      svg("circle", { r: 8 }),
      svg("text", { y: 4 }, number + 1),
    );
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${right + 12} ${base + 34}`, role: "img", "aria-label": `${measure} against latency; the list has the figures` },
    across.ticks.map((tick) => [
      svg("line", { x1: x(tick), x2: x(tick), y1: top, y2: base }),
      svg("text", { x: x(tick), y: base + 18 }, figure(tick)),
    ]),
    up.ticks.map((tick) => [
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { class: "end", x: left - 10, y: y(tick) + 4 }, tick),
    ]),
    svg("text", { x: (left + right) / 2, y: base + 32 }, "latency in ms"),
    points.map(mark),
  );
  const entry = (record) => {
    const { accuracy, latency } = record.model.cells;
    return el("li", !title.startsWith(record.id) && [el("span.name", record.id), " "], modelSetup(record), `: ${accuracy}, ${latency}`);
  };
  return el("figure.card", el("figcaption", el("b", title), el("p.hint", measure)), plot, el("ol", members.map(entry)));
}

function layerRow({ number, label, wrong, first_wrong, relative_error, bound_used }) {
  const standing = wrong ? "failed" : "passed";
  // From 1e-9 to 1, logarithmically.
  const share = relative_error === null ? Number(wrong) : Math.min(1, Math.max(0, 1 + Math.log10(relative_error) / 9));
  const told = (value) => (value === null ? "–" : figure(value));
  return el(
    "tr",
    el("th", { scope: "row" }, `${number}. `, el("span.name", label), tagged([first_wrong && "first wrong"])),
    el("td.plot", el("span.bar", el(`i.${standing}`, { style: `flex: 0 0 ${100 * share}%` }))),
    labelled("td.number", "Relative error", told(relative_error)),
    labelled(`td.number.${standing}`, "Bound used", `${SIGNS[standing]} ${told(bound_used)}`),
  );
}

function layerErrors(record) {
  const headings = [el("th", "Operator"), el("td"), el("th.number", "Relative error"), el("th.number", "Bound used")];
  return [
    el("h3", "Error by layer: ", el("span.name", record.id), " on ", setupName(record.setup)),
    el("p.hint", "Of the results that were measured. Each holds the errors of all before it."),
    stackedTable("layers", headings, el("tbody", record.failure.layers.map(layerRow))),
  ];
}

function drawModels({ matches }) {
  const models = matches.filter((record) => record.model).sort((a, b) => a.model.order - b.model.order);
  if (!models.length) return empty("No model matches.");
  const body = el("tbody");
  const more = paged("models", models, 30, body, modelRow, 300);
  const figures = Object.values(MODEL_FIGURES).map((text) => el("th.number", text));
  const plotted = models.filter((record) => record.model.point);
  const plots = [...grouped(plotted, ({ model: { point } }) => `${point.title} ${point.measure}`).values()].filter((own) => own.length > 1);
  const shelf = el("div.plots");
  return [
    stackedTable("models", [["Model", "On", "Verdict"].map((text) => el("th", text)), figures], body),
    more,
    plots.length > 0 && [el("h3", "Accuracy against latency"), shelf, paged("trade-offs", plots, 6, shelf, tradeOff, 30)],
    models.filter((record) => record.failure?.layers).map(layerErrors),
  ];
}
