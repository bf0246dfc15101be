"use strict";

const INITIAL_ROW_COUNT = 50;
const MAX_UNWRAPPED_LENGTH = 24;
const MAX_PREVIEW_LENGTH = 300;
const SAVED_WIDTH = 620;
const SAVED_LEGEND_WIDTH = 200;
const SAVED_LEGEND_ROW_HEIGHT = 22;

// User text enters the DOM only through append(), which never parses it as HTML.
function createElement(tagName, className, ...children) {
  const element = Object.assign(document.createElement(tagName), { className });
  element.append(...children);
  return element;
}

const createQuotes = (texts) => texts.map((text) => createElement("blockquote", "", text));
const normalizeText = (text) => text.normalize("NFKC").toLowerCase();
const formatCount = (count) => count.toLocaleString("en");
const hasOverlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom - 3 && b.top < a.bottom - 3;

function createExpandableText(text) {
  const characters = [...text];
  if (characters.length <= MAX_PREVIEW_LENGTH) return text;
  const preview = createElement("span", "preview", `${characters.slice(0, MAX_PREVIEW_LENGTH).join("")}…`);
  return createElement("details", "long-text", createElement("summary", "", preview), text);
}

// Any column can be the deciding one, so a table that is too wide shows each row as a list of labelled cells.
function stackWideTables() {
  const containers = [...document.querySelectorAll(".wide")];
  for (const container of containers) container.classList.remove("stacked");
  for (const container of containers.filter(({ scrollWidth, clientWidth }) => scrollWidth > clientWidth)) {
    const headings = [...container.querySelectorAll("th")].map((heading) => heading.textContent);
    for (const cell of container.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex];
    container.classList.add("stacked");
  }
}

// The tooltip of a point still shows its hidden label.
function hideOverlappingLabels(chart) {
  const visibleBoxes = [];
  for (const label of chart.querySelectorAll(".textpoint")) {
    const box = label.getBoundingClientRect();
    const isHidden = visibleBoxes.some((visibleBox) => hasOverlap(box, visibleBox));
    label.style.visibility = isHidden ? "hidden" : "";
    if (!isHidden) visibleBoxes.push(box);
  }
}

// The page's legend is HTML, so the saved figure gets plotly's own.
function saveChart(chart) {
  const { data, layout } = JSON.parse(chart.dataset.figure);
  const showlegend = Boolean(chart.parentElement.querySelector("figcaption"));
  const heading = chart.closest("section").querySelector("h2").textContent;
  const size = { width: SAVED_WIDTH + (showlegend ? SAVED_LEGEND_WIDTH : 0), height: layout.height };
  if (showlegend) size.height = Math.max(size.height, SAVED_LEGEND_ROW_HEIGHT * (data.length + 3));
  const filename = heading.toLowerCase().replaceAll(" ", "-");
  return Plotly.downloadImage({ data, layout: { ...layout, showlegend } }, { format: "svg", filename, ...size });
}

async function drawChart(chart) {
  chart.parentElement.querySelector(".save").addEventListener("click", () => saveChart(chart));
  const { data, layout } = JSON.parse(chart.dataset.figure);
  chart.style.height = `${layout.height}px`;
  await Plotly.newPlot(chart, data, layout, { displayModeBar: false, doubleClick: false });
  const selectionPanel = chart.parentElement.querySelector(".picked");
  if (!selectionPanel) return;
  hideOverlappingLabels(chart);
  chart.on("plotly_afterplot", () => hideOverlappingLabels(chart));
  chart.on("plotly_click", ({ points }) => {
    const [term, ...examples] = points[0].customdata;
    selectionPanel.replaceChildren(createElement("span", "term", term), ...createQuotes(examples));
  });
}

function setUpLookup({ headings, isNumeric, rows, examples }) {
  const [searchInput, exactCheckbox, statusLine, showAllButton, tableBody] =
    ["search", "exact", "status", "all", "rows"].map((id) => document.getElementById(id));
  const searchableRows = rows.map((row) => row.filter((_, column) => !isNumeric[column]).map(normalizeText));

  function createCell(text, rowIndex, column) {
    const quotes = headings.indexOf("Term") === column ? createQuotes(examples[rowIndex] ?? []) : [];
    const content = quotes.length ? createElement("details", "", createElement("summary", "", text), ...quotes) : createExpandableText(text);
    return createElement("td", isNumeric[column] ? "number" : text.length > MAX_UNWRAPPED_LENGTH ? "long" : "", content);
  }
  const createRow = (index) => createElement("tr", "", ...rows[index].map((text, column) => createCell(text, index, column)));

  function showRows(maxRows) {
    const query = normalizeText(searchInput.value).trim();
    const words = query.split(/\s+/).filter(Boolean);
    const exactMatches = [], partialMatches = [];
    searchableRows.forEach((cells, index) => {
      if (cells.includes(query) || words.every((word) => cells.includes(word))) exactMatches.push(index);
      else if (!exactCheckbox.checked && words.every((word) => cells.some((cell) => cell.includes(word)))) partialMatches.push(index);
    });
    const matches = [...exactMatches, ...partialMatches];
    tableBody.replaceChildren(...matches.slice(0, maxRows).map(createRow));
    stackWideTables();
    showAllButton.hidden = matches.length <= maxRows;
    statusLine.textContent = matches.length
      ? `Showing ${formatCount(tableBody.rows.length)} of ${formatCount(matches.length)} ${query ? "matching " : ""}rows.`
      : `Nothing matches "${searchInput.value.trim()}".`;
  }

  const headerCells = headings.map((text, column) => createElement("th", isNumeric[column] ? "number" : "", text));
  document.querySelector("#lookup thead").append(createElement("tr", "", ...headerCells));
  showAllButton.addEventListener("click", () => showRows(Infinity));
  document.querySelector(".controls").addEventListener("input", () => {
    showRows(INITIAL_ROW_COUNT);
    history.replaceState({ query: searchInput.value, exact: exactCheckbox.checked }, "");
  });
  // On back navigation a browser restores form values without firing an event, so restore them from history.state.
  searchInput.value = history.state?.query ?? "";
  exactCheckbox.checked = history.state?.exact ?? false;
  showRows(INITIAL_ROW_COUNT);
}

const lookupScript = document.getElementById("table");
if (lookupScript) setUpLookup(JSON.parse(lookupScript.textContent));

stackWideTables();
addEventListener("resize", stackWideTables);
document.getElementById("lookup")?.addEventListener("toggle", stackWideTables, { capture: true });

const charts = [...document.querySelectorAll("[data-figure]")];
Promise.all(charts.map(drawChart)).then(() => (document.body.dataset.drawn = "yes"));
addEventListener("resize", () => charts.forEach((chart) => Plotly.relayout(chart, { width: chart.clientWidth })));

let collapsedLists = [];
addEventListener("beforeprint", () => {
  collapsedLists = [...document.querySelectorAll(".more:not([open])")];
  for (const list of collapsedLists) list.open = true;
});
addEventListener("afterprint", () => collapsedLists.forEach((list) => (list.open = false)));
