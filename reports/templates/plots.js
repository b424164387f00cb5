// Error against its bound, and latency. Both axes are logarithmic.

// Bins of half a decade from 1e-4 to 1e4. The first bin is for exact results, and the outer ones take what lies beyond.
const DECADES = 4;
const BINS = 4 * DECADES + 1;
const BOUND_EDGE = 2 * DECADES + 1;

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
  const measured = matches.filter((record) => record.part === "cases" && used(record) !== null);
  if (!measured.length) return empty("No case that matches has a measured error.");
  // The bound of a random operator is its range, which it is meant to fill.
  const closest = measured.filter((record) => record.verdict === "pass" && used(record) && !record.tags.includes("random"));
  closest.sort((a, b) => used(b) - used(a));
  const line = (record) => recordLine(record, el("span.number", `${figure(used(record))} of the bound`));
  return [
    el("div.plots", bySetup(measured).map((group) => histogram(...group))),
    closest.length > 0 && [el("h3", "The passes closest to their bound"), el("div.card", closest.slice(0, 5).map(line))],
  ];
}

function timeAxis(times) {
  const exponents = times.filter((time) => time > 0).map(Math.log10);
  const low = Math.floor(exponents.reduce((a, b) => Math.min(a, b), Infinity));
  const high = Math.floor(exponents.reduce((a, b) => Math.max(a, b))) + 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  return { ticks, at: (time) => `${(100 * Math.max(0, Math.log10(time) - low)) / (high - low)}%` };
}

function timingRow(record, { ticks, at }) {
  const time = data.timed[record.index];
  const stroke = (name, x1, x2, y1, y2) => svg("line", { class: name, x1: at(x1), x2: at(x2), y1, y2 });
  const [low, high] = [time.latency_low_ms, time.latency_high_ms];
  const plot = svg(
    "svg",
    { height: 46, "aria-hidden": "true" },
    ticks.map((tick) => stroke("grid", tick, tick, 0, 46)),
    low && high && [stroke("interval", low, high, 23, 23), [low, high].map((end) => stroke("interval", end, end, 16, 30))],
    time.eager_ms && svg("text", { class: "eager", x: at(time.eager_ms), y: 28 }, "◇"),
    svg("circle", { class: "median", cx: at(time.latency_ms), cy: 23, r: 3.5 }),
  );
  const number = (value, unit, from, to) =>
    el("td.number", value ? figure(value) + unit : "–", from && to ? el("div.hint", `${figure(from)} to ${figure(to)}`) : "");
  const tags = [
    time.threads && counted(time.threads, "thread"),
    time.noisy && "noisy",
    record.standing === "declined" && "declined",
    record.setup.emulated && "stand-in kernels",
  ];
  const name = [el("span.name", record.id), tags.filter(Boolean).map((tag) => [" ", el("span.tag", tag)])];
  return el(
    "tr",
    el("th", { scope: "row" }, name, el("div.hint", setupName(record.setup))),
    el("td.plot", plot),
    number(time.latency_ms, " ms", low, high),
    number(time.p99_ms, " ms"),
    number(time.speedup, "×", time.speedup_low, time.speedup_high),
  );
}

const byCase = (a, b) => byText(a.id, b.id) || byText(a.setup.label, b.setup.label);

function timings(timed) {
  const names = ["latency_ms", "latency_low_ms", "latency_high_ms", "eager_ms"];
  const axis = timeAxis(timed.flatMap((record) => names.map((name) => data.timed[record.index][name])));
  const labels = axis.ticks.map((tick) => svg("text", { x: axis.at(tick), y: 12 }, figure(tick)));
  const headings = ["Median", "p99", "Speed against eager"].map((text) => el("th.number", text));
  const head = el("thead", el("tr", el("th", "Case"), el("td.plot", svg("svg", { height: 18 }, labels)), headings));
  const body = el("tbody");
  const more = paged(timed.sort(byCase), 20, body, (record) => timingRow(record, axis), 300);
  return [el("div.card", el("table.timings", head, body)), more];
}

function costs(counts) {
  const body = el("tbody");
  const row = (record) =>
    el("tr", el("th.name", { scope: "row" }, record.id), el("td", setupName(record.setup)), el("td", data.costs[record.index]));
  return [el("h3", "Counted on emulators"), el("div.card", el("table", body)), paged(counts.sort(byCase), 10, body, row, 300)];
}

function drawLatency({ matches }) {
  const [timed, counts] = [data.timed, data.costs].map((table) => matches.filter((record) => table[record.index]));
  return [timed.length ? timings(timed) : empty("No case that matches has a latency."), counts.length > 0 && costs(counts)];
}
