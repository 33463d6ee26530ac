// Everything from the server goes into the page as text, never as markup.

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const figure = (number, digits = 4) => number?.toLocaleString("en", { maximumSignificantDigits: digits }) ?? "–";
const words = (name) => name.replaceAll("_", " ");

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

function table(headings, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const head = headings && element("thead", "", row("th", headings));
  return element("table", "", head, element("tbody", "", ...rows.map((cells) => row("td", cells))));
}

function bar(share) {
  const node = element("div", "bar");
  node.style.width = `${100 * (share || 0)}%`;
  return node;
}

async function ask(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function rankingCard({ ads, returned, eligible, rank_by, explanation }) {
  const link = (id) => Object.assign(element("button", "", id), { title: "Explain this ad", onclick: () => search(id) });
  const rows = table(
    ["#", "Ad", "Advertiser", rank_by === "ecpm" ? "eCPM" : "Score", "Relevance"],
    ads.map((ad, at) => [count(at + 1), link(ad.id), ad.advertiser ?? "–", figure(ad.score), ad.relevance?.toFixed(3)]),
  );
  rows.tBodies[0].rows[ads.findIndex((ad) => ad.id === explanation?.ad_id)]?.classList.add("chosen");
  const cut = ads.length < returned ? ` (the first ${ads.length} are shown)` : "";
  const title = element("h2", "", `Ranked ads: ${count(returned)} of ${count(eligible)} eligible${cut}`);
  return element("div", "card ranking", title, ads.length ? rows : element("p", "quiet", "No ad serves."));
}

function funnelCard(funnel) {
  const rows = Object.entries(funnel).map(([step, left]) => [words(step), bar(left / funnel.stored), count(left)]);
  return element("div", "card funnel", element("h2", "", "Funnel"), table(null, rows));
}

function expertsCard({ ad_id, experts }) {
  const rows = experts.map(({ gate, value }, at) => [`${at}`, bar(gate), `${(100 * gate).toFixed(1)}%`, value.toFixed(3)]);
  const title = element("h2", "", `Each expert's share of ad ${ad_id}`);
  return element("div", "card experts", title, table(["Expert", "", "Gate", "Value"], rows));
}

function verdictCard({ ad_id, reason, message, rejection, ecpm, relevance, cutoff }) {
  const badge = element("span", reason === "served" ? "badge good" : "badge", words(reason));
  const sentence = message.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));
  const scores = `eCPM ${figure(ecpm)} · relevance ${figure(relevance)}` + (cutoff === null ? "" : ` · cut-off ${figure(cutoff)}`);
  return element(
    "div",
    "card verdict",
    element("div", "row", element("b", "", `Ad ${ad_id}`), badge, ecpm !== null && element("span", "quiet", scores)),
    element("p", "", ...sentence),
    rejection && !message.includes(rejection) && element("p", "", `Its latest record was rejected: ${rejection}`),
  );
}

function pathSection(path) {
  const { name, funnel, explanation } = path;
  return element(
    "section",
    "path",
    name && element("h3", "", `Path ${name}`),
    explanation && verdictCard(explanation),
    rankingCard(path),
    element("div", "side", funnel && funnelCard(funnel), explanation?.experts.length && expertsCard(explanation)),
  );
}

let latestSearch = 0;

async function search(adId = byId("ad").value) {
  byId("ad").value = adId;
  const own = ++latestSearch;
  const body = JSON.stringify({ request: byId("request").value, ad_id: adId });
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
  const { paths = [], source, error = "" } = await ask("trial", options).catch((failure) => ({ error: failure.message }));
  if (own !== latestSearch) return;
  byId("results").replaceChildren(...paths.map(pathSection));
  if (source) byId("results").prepend(element("p", "quiet", `Scored ${source}`));
  Object.assign(byId("error"), { textContent: error, hidden: !error });
}

const histories = {};

function tile(id, value, unit, absent = "–") {
  byId(id).querySelector("b").textContent = value === null ? absent : `${figure(value, 3)} ${unit}`;
  const history = (histories[id] = [...(histories[id] ?? []), value ?? 0].slice(-60));
  const peak = Math.max(...history) || 1;
  const points = history.map((each, at) => `${60 - history.length + at},${20 - (18 * each) / peak}`);
  byId(id).querySelector("polyline").setAttribute("points", points.join(" "));
}

async function followStatus() {
  try {
    const status = await ask("status");
    Object.assign(byId("state"), { textContent: status.problem ?? "ready", className: status.ready ? "badge good" : "badge" });
    byId("contents").textContent = `${count(status.ads)} ads · ${count(status.campaigns)} campaigns · ${status.backend} backend`;
    if (status.model) byId("contents").append(` · model ${status.model}`);
    tile("rate", status.rate, "/s");
    tile("p50", status.p50_ms, "ms");
    tile("p99", status.p99_ms, "ms");
    tile("failures", status.failure_rate, "/s");
    tile("staleness", status.staleness_s, "s", status.fed ? "unknown" : "no feed");
  } catch {
    Object.assign(byId("state"), { textContent: "unreachable", className: "badge" });
  }
  setTimeout(followStatus, 1000);
}

document.forms[0].onsubmit = (event) => {
  event.preventDefault();
  search();
};
byId("request").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) search();
};
followStatus();

const { attributes, labels, example } = await ask("schema");
byId("request").value ||= example;
for (const [noun, names] of Object.entries({ attribute: attributes, label: labels })) {
  for (const [name, kind] of Object.entries(names)) {
    byId("names").append(element("dt", "", name), element("dd", "", `${kind} ${noun}`));
  }
}
