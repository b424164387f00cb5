// Latency, on a logarithmic axis. Stand-in kernels have a table and an axis of their own.

function timeAxis(times) {
  const exponents = times.filter((time) => time > 0).map(Math.log10);
  const low = Math.floor(exponents.reduce((a, b) => Math.min(a, b), Infinity));
  const high = Math.floor(exponents.reduce((a, b) => Math.max(a, b))) + 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  const share = (time) => Math.max(0, Math.log10(time) - low) / (high - low);
  return { ticks, share, at: (time) => `${100 * share(time)}%` };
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
  const number = (label, value, unit, from, to) =>
    labelled("td.number", label, value ? figure(value) + unit : "–", from && to && el("div.hint", `${figure(from)} to ${figure(to)}`));
  const tags = [time.threads && counted(time.threads, "thread"), record.standing === "declined" && "declined"];
  const about = [el("div.hint", setupName(record.setup)), time.noise && el("div.hint.invalid", time.noise)];
  return el(
    "tr",
    el("th", { scope: "row" }, el("span.name", record.id), tagged(tags), about),
    el("td.plot", plot),
    number("Median", time.latency_ms, " ms", low, high),
    number("p99", time.p99_ms, " ms"),
    number("Speed against eager", time.speedup, "×", time.speedup_low, time.speedup_high),
  );
}

const byCase = (a, b) => byText(a.id, b.id) || byText(a.setup.label, b.setup.label);

function timings(name, timed) {
  const figures = ["latency_ms", "latency_low_ms", "latency_high_ms", "eager_ms"];
  const axis = timeAxis(timed.flatMap((record) => figures.map((each) => data.timed[record.index][each])));
  const labels = axis.ticks.map((tick) => svg("text", { x: axis.at(tick), y: 12 }, figure(tick)));
  const headings = ["Median", "p99", "Speed against eager"].map((text) => el("th.number", text));
  const scale = el("td.plot", svg("svg", { height: 18 }, labels));
  const body = el("tbody");
  const more = paged(name, timed.sort(byCase), 20, body, (record) => timingRow(record, axis), 300);
  return [stackedTable(name, [el("th", "Case"), scale, headings], body), more];
}

function costs(counts) {
  const body = el("tbody");
  const row = (record) =>
    el("tr", el("th.name", { scope: "row" }, record.id), el("td", setupName(record.setup)), el("td", data.costs[record.index]));
  const more = paged("costs", counts.sort(byCase), 10, body, row, 300);
  return [el("h3", "Counted on emulators"), stackedTable("costs", ["Case", "On", "Counted"].map((text) => el("th", text)), body), more];
}

function drawLatency({ matches }) {
  const [timed, counts] = [data.timed, data.costs].map((table) => matches.filter((record) => table[record.index]));
  const [own, standIns] = [true, false].map((own) => timed.filter((record) => data.timed[record.index].own === own));
  return [
    own.length ? timings("timings", own) : empty("No case that matches was timed on a backend's own kernels."),
    standIns.length > 0 && [el("h3", data.standIn), timings("stand-ins", standIns)],
    counts.length > 0 && costs(counts),
  ];
}
