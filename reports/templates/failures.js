// Failures by cause, and the list of cases.

function copyable(text) {
  const code = el("code", text);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  }
  return [code, el("button", { type: "button", click: copy }, "Copy")];
}

function errorText(record) {
  const forms = {
    bound_used: (text) => `${text} × the bound`,
    max_error: (text) => `largest ${text}`,
    relative_rms_error: (text) => `relative RMS ${text}`,
    sqnr_db: (text) => `SQNR against float ${text} dB`,
  };
  const measured = Object.keys(forms).filter((name) => metric(record, name) !== null);
  return measured.map((name) => forms[name](figure(metric(record, name)))).join(", ");
}

function fullOutput(record) {
  const text = el("pre", "Unpacking…");
  logOf(record).then((log) => (text.textContent = log));
  return text;
}

const waiverLink = ([number]) => el("a", { href: `${data.face}#waiver-${number}` }, `Waiver ${number}`);

function culpritOf(record) {
  if (record.culprit) return el("code", record.culprit);
  // A check names what it holds to account.
  return record.cause && !isCheck(record) && el("span.soft", "not diagnosed");
}

function recordFacts(key, record) {
  const { worst, resembles, remedies, layers, steps = [] } = record.failure ?? {};
  const command = record.command.join(record.id);
  const firstWrong = layers?.find((layer) => layer.first_wrong);
  const facts = {
    Case: [el("span.name", record.id), ` on ${record.setup.label}`, record.setup.emulated && ", emulated"],
    Waived: record.waiver && [waiverLink(record.waiver), `: ${record.waiver[1]}`],
    "Known defect": record.cause?.standing === "known" && [el("code", record.cause.title), record.cause.summary && `: ${record.cause.summary}`],
    [record.cause ? "Symptom" : "Why"]: worst ? record.headline.replace(`; worst at ${worst}`, "") : record.headline,
    Quantized: record.meaning,
    Accuracy: record.evaluation,
    "Worst element": worst && el("code", worst),
    Culprit: culpritOf(record),
    Confirmation: record.confirmation,
    "First wrong": firstWrong && [`operator ${firstWrong.number}, `, el("code", firstWrong.label)],
    Resembles: resembles?.map((text) => el("p", `The known defect ${text}`)),
    Remedy: remedies?.map(([text, script]) => [el("p", text), el("p", copyable(script))]),
    Blame: record.blame,
    Error: errorText(record),
    Delegated: record.delegated !== null && `${Math.round(record.delegated * 100)}% of the nodes`,
    Cached: record.cached && "The lowering came from the cache. The program was run anew.",
    Operators: record.ops && el("span.name", record.ops),
    Repeat: command && copyable(command),
    ...Object.fromEntries(steps.map(([name, purpose, line]) => [name, [el("p", `${purpose}:`), el("p", copyable(line))]])),
  };
  return [
    el("dl", Object.entries(facts).map(([name, value]) => value && [el("dt", name), el("dd", value)])),
    record.logged && !printing && disclosure(`${key} ${record.index} output`, "Full output", () => fullOutput(record)),
  ];
}

// `key` tells apart the lists that may hold the record.
function recordLine(key, record, { note, open } = {}) {
  const verdict = el(`span.verdict.${record.standing}`, `${SIGNS[record.standing]} ${record.verdict}`);
  const waiver = tagged([record.waiver && `waiver ${record.waiver[0]}`]);
  const summary = [verdict, el("span.title.name", record.id), note, waiver, el("span.soft", setupName(record.setup))];
  return disclosure(`${key} ${record.index}`, summary, () => recordFacts(key, record), open);
}

function causeEntry([cause, failures], open) {
  const distinct = (valueOf) => [...new Set(failures.map(valueOf))];
  const some = (values) => values.slice(0, 4).join(", ") + (values.length > 4 ? ` and ${values.length - 4} more` : "");
  const where = [
    [cause.backend, some(distinct((record) => record.setup.precision).filter(Boolean))].join(" "),
    distinct((record) => record.verdict).join(", "),
    some(distinct((record) => record.topic.name)),
    cause.standing === "known" && cause.summary && cause.title,
  ];
  const title = cause.summary || (cause.basis === "culprit" ? `Culprit: ${cause.title}` : cause.title);
  const tag = { new: UNEXCUSED, known: "known defect", waived: cause.title }[cause.standing];
  const summary = [
    el(cause.standing === "waived" ? "span.size.soft" : "span.size.failed", `✕ ${whole(failures.length)}`),
    el("span.title", title, el("small", where.filter(Boolean).join(" · "))),
    el(`span.tag.${cause.standing}`, tag),
  ];
  const key = `cause ${data.cause[failures[0].index]}`;
  function body() {
    const others = el("div");
    const more = !printing && paged(key, failures.slice(1), 5, others, (record) => recordLine(key, record));
    const link = el("a", { href: address({ backend: cause.backend, cause: cause.title, at: "failures" }) }, "Link to this cause");
    return [recordFacts(key, failures[0]), more && [failures.length > 1 && el("h3", "The other cases"), others, more, el("p", link)]];
  }
  return disclosure(key, summary, body, open);
}

function drawFailures({ matches, filtered }) {
  const failures = matches.filter((record) => record.cause);
  if (!failures.length) return empty(filtered ? "No failure matches." : "No case failed.");
  const causes = [...grouped(failures, (record) => record.cause)];
  const fresh = failures.filter((record) => record.cause.standing === "new").length;
  const list = el("div.card");
  return [
    el("p", `${counted(failures.length, "failure")} in ${counted(causes.length, "group")}; ${whole(fresh)} ${UNEXCUSED}.`),
    list,
    paged("causes", causes, 12, list, (entry) => causeEntry(entry, printing || entry === causes[0]), 200),
  ];
}

function drawCases({ matches, filtered }) {
  if (!matches.length) return empty("No case matches.");
  const list = el("div.card");
  const open = filtered && matches.length === 1;
  return [list, paged("cases", matches, 20, list, (record) => recordLine("cases", record, { open }))];
}
