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

function recordFacts(record) {
  const command = record.command.join(record.id);
  const worst = data.worst[record.index];
  const facts = {
    Case: [el("span.name", record.id), ` on ${record.setup.label}`, record.setup.emulated && ", emulated"],
    [record.cause ? "Symptom" : "Why"]: worst ? record.headline.replace(`; worst at ${worst}`, "") : record.headline,
    Quantized: record.meaning,
    "Worst element": worst && el("code", worst),
    Culprit: record.cause && (record.culprit ? el("code", record.culprit) : el("span.soft", "not diagnosed")),
    Blame: record.blame,
    Error: errorText(record),
    Delegated: record.delegated !== null && `${Math.round(record.delegated * 100)}% of the nodes`,
    Cached: record.cached && "The lowering came from the cache. The program was run anew.",
    Operators: record.ops && el("span.name", record.ops),
    Repeat: command && copyable(command),
  };
  return [
    el("dl", Object.entries(facts).map(([name, value]) => value && [el("dt", name), el("dd", value)])),
    record.logged && !printing && disclosure("Full output", () => fullOutput(record)),
  ];
}

function recordLine(record, note = "") {
  const verdict = el(`span.verdict.${record.standing}`, `${SIGNS[record.standing]} ${record.verdict}`);
  const summary = [verdict, el("span.title.name", record.id), note, el("span.soft", setupName(record.setup))];
  return disclosure(summary, () => recordFacts(record));
}

function causeEntry([cause, failures], open) {
  const distinct = (valueOf) => [...new Set(failures.map(valueOf))];
  const some = (values) => values.slice(0, 4).join(", ") + (values.length > 4 ? ` and ${values.length - 4} more` : "");
  const where = [
    [cause.backend, some(distinct((record) => record.setup.precision))].join(" "),
    distinct((record) => record.verdict).join(", "),
    some(distinct((record) => record.topic.name)),
    cause.summary && cause.title,
  ];
  const title = cause.summary || (cause.basis === "culprit" ? `Culprit: ${cause.title}` : cause.title);
  const summary = [
    el("span.size.failed", `✕ ${whole(failures.length)}`),
    el("span.title", title, el("small", where.filter(Boolean).join(" · "))),
    isKnown(cause) ? el("span.tag", "known defect") : el("span.tag.new", "new"),
  ];
  function body() {
    const others = el("div");
    const more = !printing && paged(failures.slice(1), 5, others, (record) => recordLine(record));
    const link = el("a", { href: address({ backend: cause.backend, cause: cause.title, at: "failures" }) }, "Link to this cause");
    return [recordFacts(failures[0]), more && [failures.length > 1 && el("h3", "The other cases"), others, more, el("p", link)]];
  }
  return disclosure(summary, body, open);
}

function drawFailures({ matches, filtered }) {
  const failures = matches.filter((record) => record.cause);
  if (!failures.length) return empty(filtered ? "No failure matches." : "No case failed.");
  const causes = [...grouped(failures, (record) => record.cause)];
  const fresh = failures.filter((record) => !isKnown(record.cause)).length;
  const list = el("div.card");
  return [
    el("p", `${counted(failures.length, "failure")} in ${counted(causes.length, "group")}; ${whole(fresh)} new.`),
    list,
    paged(causes, 12, list, (entry) => causeEntry(entry, printing || entry === causes[0]), 200),
  ];
}

function drawCases({ matches }) {
  if (!matches.length) return empty("No case matches.");
  const list = el("div.card");
  return [list, paged(matches, 20, list, (record) => recordLine(record))];
}
