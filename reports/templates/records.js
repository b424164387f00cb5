// The records, and the filters that the URL's fragment holds.

const data = JSON.parse(document.getElementById("data").textContent);
const topics = data.tabled.topic.table.map(([group, name]) => ({ group, name }));
const setups = data.tabled.setup.table.toSorted((a, b) => byText(a.label, b.label));
const STANDINGS = { pass: "passed", declined: "declined", invalid: "invalid" };
// What may be said of a failure. In a certificate no defect is known.
const UNEXCUSED = data.face ? "not waived" : "new";
const EXCUSES = data.face ? { new: UNEXCUSED, waived: "waived" } : { new: "new failure", known: "known defect" };

const records = data.id.map((id, index) => {
  const record = { id, index, cause: data.causes[data.cause[index]], failure: data.failures[index] };
  for (const name in data.tabled) record[name] = data.tabled[name].table[data.tabled[name].index[index]];
  record.topic = topics[data.tabled.topic.index[index]];
  record.standing = STANDINGS[record.verdict] ?? "failed";
  return record;
});
data.models.forEach((model, order) => (records[model.index].model = { ...model, order }));

const isOperatorCase = (record) => record.part === "cases" && !record.model;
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
  case: (value) => (record) => record.id === value,
  waiver: (value) => (record) => record.waiver?.[0] === Number(value),
  verdict: (value) => (record) => [record.verdict, record.standing, record.cause?.standing].includes(value),
  q: (value) => {
    const words = value.toLowerCase().split(/\s+/);
    return (record) => words.every((word) => (record.text ??= searchText(record)).includes(word));
  },
};

const currentFilters = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const setupFilters = () => Object.fromEntries(Object.keys(SETUP_FILTERS).map((name) => [name, currentFilters()[name]]));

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
  return [el("b", { title: setup.label }, setup.backend), ` ${setup.short}`, tagged([setup.emulated && "emulated"])];
}
