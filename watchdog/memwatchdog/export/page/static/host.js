// The host at a glance.

import { sparkline } from "./chart.js";
import { address, card, figure, go, html, table, verdict } from "./dom.js";
import { count, counted, moment, size } from "./format.js";

function headline(data) {
  const { leaking = 0, growing = 0, stable = 0, learning = 0 } = data.verdicts;
  const are = (number) => `${counted(number, "service")} ${number === 1 ? "is" : "are"}`;
  if (leaking) return ["leaking", `${are(leaking)} leaking`, null];
  if (growing) return ["growing", `${are(growing)} growing`, `Growth is called a leak once it has lasted ${data.min_duration}.`];
  if (stable) return ["stable", "Nothing is leaking", learning && `${are(learning)} too new to judge.`];
  if (learning) return ["learning", "Still learning", `A leak takes ${data.min_duration} of samples to show.`];
  return ["learning", "Nothing is being watched", "No process matches. Check the targets in the daemon's settings."];
}

function figures(data) {
  const used = data.total_bytes - data.available_bytes;
  const meter = html("progress", { value: used, max: data.total_bytes, "aria-label": "Memory in use" });
  const verdicts = ["leaking", "growing", "stable", "learning"].filter((word) => data.verdicts[word]);
  const services = verdicts.reduce((sum, word) => sum + data.verdicts[word], 0);
  return html(
    "dl",
    { class: "figures" },
    data.total_bytes && figure("Memory in use", size(used), `of ${size(data.total_bytes)}; ${size(data.available_bytes)} available`, meter),
    figure("Services", count(services), verdicts.map((word) => `${count(data.verdicts[word])} ${word}`).join(", ")),
    figure("Processes", count(data.processes), "being watched"),
  );
}

function serviceLink(name, key) {
  return html("a", { href: address({ service: name }), "data-key": `${key} ${name}` }, name);
}

function row(service) {
  return html(
    "tr",
    { class: service.verdict },
    html(
      "th",
      { scope: "row" },
      serviceLink(service.name, "service"),
      service.processes !== 1 && html("small", {}, counted(service.processes, "process", "processes")),
      service.culprit.length > 0 && html("p", { class: "culprit" }, service.culprit.join(", ")),
    ),
    html("td", { class: "word" }, verdict(service), html("small", {}, service.rate)),
    html("td", { class: "trend" }, sparkline(service.floor)),
    html("td", { class: "number" }, service.memory),
    html("td", { class: `number left ${service.near_limit ? "near" : ""}`, title: service.forecast }, service.time_left),
  );
}

function services(data, fields) {
  const [search, skip] = [fields.get("search") ?? "", Number(fields.get("skip"))];
  const end = skip + data.services.length;
  const turn = (label, to) => html("a", { href: address({ search, skip: to || null }), "data-key": label }, label);
  const headings = [["Service"], ["Verdict"], ["Lately"], ["Memory", "number"], ["Time to limit", "number"]];
  return card(
    "Services",
    html("input", {
      type: "search",
      value: search,
      placeholder: "Name or pid",
      "aria-label": "Find a service by name or pid",
      "data-key": "search",
      oninput: (event) => go(address({ search: event.target.value }), { replace: true }),
    }),
    data.services.length ? table("services", headings, data.services.map(row)) : html("p", { class: "muted" }, "No service matches."),
    (skip > 0 || data.matching > end) &&
      html(
        "nav",
        { class: "choices", "aria-label": "Pages" },
        html("span", { class: "muted" }, `${count(Math.min(skip + 1, end))} to ${count(end)} of ${count(data.matching)}`),
        skip > 0 && turn("Previous", Math.max(skip - data.page_size, 0)),
        data.matching > end && turn("Next", end),
      ),
  );
}

function ending(one) {
  const how = one.oom_killed ? "lost a process to the OOM killer" : "had a process end after an alert";
  const when = one.times > 1 ? `${count(one.times)} times, last on ${moment(one.at)}` : `on ${moment(one.at)}`;
  return html("li", {}, serviceLink(one.name, `ending ${one.oom_killed}`), ` ${how} ${when}.`);
}

export function hostView(data, fields) {
  const [style, title, explanation] = headline(data);
  return {
    title,
    parts: [
      html("h1", { class: style }, html("em", {}, title)),
      explanation && html("p", { class: "muted" }, explanation),
      ...data.problems.map((problem) => html("p", { class: "note" }, problem)),
      figures(data),
      data.endings.length > 0 && card("Deaths in the last day", html("ul", { class: "plain" }, data.endings.map(ending))),
      Object.keys(data.verdicts).length > 0 && services(data, fields),
    ],
  };
}
