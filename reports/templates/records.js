// The records, and the filters that the URL's fragment holds.

const data = JSON.parse(document.getElementById("data").textContent);
const topics = data.tabled.topic.table.map(([group, name]) => ({ group, name }));
const setups = data.tabled.setup.table.toSorted((a, b) => byText(a.label, b.label));
const STANDINGS = { pass: "passed", declined: "declined", invalid: "invalid" };

const records = data.id.map((id, index) => {
  const record = { id, index, cause: data.causes[data.cause[index]] };
  for (const name in data.tabled) record[name] = data.tabled[name].table[data.tabled[name].index[index]];
  record.topic = topics[data.tabled.topic.index[index]];
  record.standing = STANDINGS[record.verdict] ?? "failed";
  return record;
});

const isKnown = (cause) => cause.basis === "known defect";
const isCheck = (record) => record.part === "checks" || record.part === "references";
const metric = (record, name) => data.numbers[name][record.index];

let logs;
async function logOf(record) {
  logs ??= (() => {
    const text = atob(data.logs);
    const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  })();
  return (await logs)[record.index];
}

function searchText({ id, ops, tags, headline, culprit, verdict, setup, cause }) {
  return [id, ops, tags, headline, culprit, verdict, setup.label, cause?.title, cause?.summary].join(" ").toLowerCase();
}

// These choose what ran, and so the columns of a table.
const SETUP_FILTERS = {
  backend: (value) => (record) => record.setup.backend === value,
  precision: (value) => (record) => record.setup.precision === value,
  target: (value) => (record) => record.setup.target === value,
  setup: (value) => (record) => record.setup.label === value,
  part: (value) => (record) => record.part === value,
};
const CASE_FILTERS = {
  topic: (value) => (record) => record.topic.name === value,
  overload: (value) => (record) => record.core.includes(value),
  cause: (value) => (record) => record.cause?.title === value,
  verdict: (value) => (record) =>
    record.verdict === value ||
    record.standing === value ||
    (record.cause && value === (isKnown(record.cause) ? "known" : "new")),
  q: (value) => {
    const words = value.toLowerCase().split(/\s+/);
    return (record) => words.every((word) => (record.text ??= searchText(record)).includes(word));
  },
};

const currentFilters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(filters) {
  return `#${new URLSearchParams(Object.entries(filters).filter(([, value]) => value))}`;
}

function matching(candidates, kinds, filters) {
  const tests = Object.keys(kinds).filter((name) => filters[name]).map((name) => kinds[name](filters[name]));
  return candidates.filter((record) => tests.every((test) => test(record)));
}

function tallyOf(members) {
  const tally = newTally();
  for (const record of members) tally[record.standing] += 1;
  return tally;
}

function bySetup(members) {
  const groups = grouped(members, (record) => record.setup);
  return setups.filter((setup) => groups.has(setup)).map((setup) => [setup, groups.get(setup)]);
}

function setupName(setup) {
  return [el("b", { title: setup.label }, setup.backend), ` ${setup.short}`, setup.emulated && [" ", el("span.tag", "emulated")]];
}
