// Error against its bound. Both axes are logarithmic.

// Bins of half a decade from 1e-4 to 1e4. The first bin is for exact results, and the outer ones take what lies beyond.
const DECADES = 4;
const BINS = 4 * DECADES + 1;
const BOUND_EDGE = 2 * DECADES + 1;

const hasBound = (record) => isOperatorCase(record) && metric(record, "bound_used") !== null;

function binOf(used) {
  if (used <= 0) return 0;
  return Math.min(BINS - 1, Math.max(1, Math.ceil(2 * Math.log10(used)) + 2 * DECADES));
}

function histogram(setup, members) {
  const [width, base, tallest] = [22, 96, 74];
  const left = (bin) => bin * width + (bin ? 14 : 4);
  const bins = [...grouped(members, (record) => binOf(metric(record, "bound_used")))];
  const most = Math.max(...bins.map(([, own]) => own.length));
  const columns = bins.map(([bin, own]) => {
    const tally = tallyOf(own);
    const height = (tallest * Math.log1p(own.length)) / Math.log1p(most);
    let top = base;
    const parts = BAR_ORDER.filter((name) => tally[name]).map((name) => {
      const share = Math.max(2, (height * tally[name]) / own.length);
      const box = { class: name, x: left(bin) + 1, y: (top -= share), width: width - 2, height: share };
      return svg("rect", box, svg("title", {}, `${tally[name]} ${name}`));
    });
    const count = own.length < 1000 ? own.length : `${Math.round(own.length / 1000)}k`;
    return [parts, svg("text", { x: left(bin) + width / 2, y: top - 3, style: "font-size: 9px" }, count)];
  });
  const tick = (x, text) => svg("text", { x, y: base + 14 }, text);
  const beyond = members.filter((record) => metric(record, "bound_used") > 1).length;
  const words = `${whole(members.length - beyond)} within the bound, ${whole(beyond)} beyond it`;
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${left(BINS) + 8} ${base + 18}`, role: "img", "aria-label": words },
    svg("line", { x1: 0, x2: left(BINS), y1: base, y2: base }),
    columns,
    svg("line", { class: "bound", x1: left(BOUND_EDGE), x2: left(BOUND_EDGE), y1: 4, y2: base }),
    tick(left(0) + width / 2, "exact"),
    ["0.001", "0.01", "0.1", "bound", "10", "100", "1000"].map((text, step) => tick(left(3 + 2 * step), text)),
  );
  return el("figure.card", el("figcaption", setupName(setup), el("p.hint", words)), plot);
}

function drawAccuracy({ matches }) {
  const used = (record) => metric(record, "bound_used");
  const measured = matches.filter(hasBound);
  if (!measured.length) return empty("No case that matches has a measured error.");
  // The bound of a random operator is its range, which it is meant to fill.
  const closest = measured.filter((record) => record.verdict === "pass" && used(record) && !record.tags.includes("random"));
  closest.sort((a, b) => used(b) - used(a));
  const line = (record) => recordLine("closest", record, { note: el("span.number", `${figure(used(record))} of the bound`) });
  return [
    el("div.plots", bySetup(measured).map((group) => histogram(...group))),
    closest.length > 0 && [el("h3", "The passes closest to their bound"), el("div.card", closest.slice(0, 5).map(line))],
  ];
}
