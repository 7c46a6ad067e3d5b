"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const root = document.documentElement;
const search = document.querySelector("#search");
root.classList.add("js");

function navigate() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  const view = target?.closest("main > section") ?? document.querySelector("#overview");
  for (const section of all("main > section")) section.hidden = section !== view;
  for (const link of all("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${view.id}` ? "page" : null;
  search.hidden = view.id === "overview";
  filter();
  if (target && target !== view) target.scrollIntoView();
  else requestAnimationFrame(() => scrollTo(0, 0));
}

function filter() {
  const words = search.querySelector("input").value.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const article of all("main > section:not([hidden]) article")) {
    const title = article.querySelector("h3").textContent;
    const lines = all("tbody", article);
    for (const line of lines) {
      const cells = all("td:not(.number)", line.rows[0]).map((cell) => cell.dataset.key ?? cell.textContent);
      const text = [title, ...cells].join(" ").toLowerCase();
      line.hidden = !words.every((word) => text.includes(word));
    }
    article.hidden = lines.every((line) => line.hidden);
    shown += !article.hidden;
  }
  search.querySelector("output").value = words.length && !shown ? "No row has that." : "";
}

function sortBy(header) {
  const table = header.closest("table");
  const numeric = header.classList.contains("number");
  const descending = header.ariaSort ? header.ariaSort === "ascending" : numeric;
  for (const other of all("th", table)) other.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
  const key = (line) => {
    const cell = line.rows[0].cells[header.cellIndex];
    const text = cell.dataset.key ?? cell.textContent;
    const value = numeric ? parseFloat(text.replace(/[,<]/g, "")) : text;
    return text === "" || Number.isNaN(value) ? null : value;
  };
  const lines = [...table.tBodies].map((line) => [key(line), line]);
  lines.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // blanks come last either way
    return (descending ? -1 : 1) * (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  });
  table.append(...lines.map(([, line]) => line));
}

function highlight(event) {
  const item = event.target.closest?.("[data-series]");
  for (const each of all(".faded")) each.classList.remove("faded");
  for (const each of item ? all("[data-series]", item.closest("figure")) : []) {
    each.classList.toggle("faded", each.dataset.series !== item.dataset.series);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("th")) sortBy(target.closest("th"));
  if (target.matches(".open")) target.ariaExpanded = target.closest("tbody").classList.toggle("opened");
  if (target.id === "theme") {
    const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.style.colorScheme = dark ? "light" : "dark";
  }
});
for (const name of ["pointerover", "focusin"]) document.addEventListener(name, highlight);
search.addEventListener("input", filter);
addEventListener("hashchange", navigate);
navigate();
