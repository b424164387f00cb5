"use strict";
// Elements are built from text nodes only, so nothing in a record is ever parsed as markup.

const SIGNS = { passed: "✓", declined: "○", failed: "✕", invalid: "?" };
const BAR_ORDER = ["passed", "declined", "invalid", "failed"];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

// el("td.number", {title: "..."}, children...); the attributes may be left out.
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return filled(node, attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const whole = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const byText = new Intl.Collator("en", { numeric: true }).compare;
const newTally = () => ({ passed: 0, declined: 0, failed: 0, invalid: 0 });
const empty = (text) => el("p.card.empty", text);

function figure(value) {
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : String(Number(value.toPrecision(3)));
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

function bar(tally, order = BAR_ORDER) {
  const parts = order.filter((name) => tally[name]);
  return el("span.bar", parts.map((name) => el(`i.${name}`, { style: `flex-grow: ${tally[name]}` })));
}

function legend() {
  return el("p.legend", Object.entries(SIGNS).map(([name, sign]) => el("span", el(`i.${name}`), `${sign} ${name}`)));
}

const tagged = (texts) => texts.filter(Boolean).map((text) => [" ", el("span.tag", text)]);

// On a narrow screen a row becomes a block, where each cell shows its label.
const stackedTable = (name, headings, body) => el("div.card", el(`table.stacked.${name}`, el("thead", el("tr", headings)), body));
const labelled = (selector, label, ...children) => el(selector, { "data-label": label }, children);
