// Draws a service's series, with its marks and its forecast.

import { html, svg } from "./dom.js";
import { clock, count, day, moment, size, unitOf } from "./format.js";

export const MARKS = { change: "change point", alert: "alert", restart: "process ended", oom: "OOM kill" };

const MARGIN = { left: 70, right: 12, top: 20, bottom: 26 };
const TIME_STEPS = [1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400, 172800, 604800, 2592000];
const LEAST_RANGE = 0.1; // Of the value, so that a flat series does not look wild.
const LEAST_DRAG = 8;

const scale = (low, high, first, last) => (value) => first + ((value - low) / (high - low || 1)) * (last - first);
const path = (points) => points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");

function range(values) {
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const spare = Math.max(Math.max(LEAST_RANGE * high, 2) - (high - low), 0) / 2;
  return [Math.max(low - spare, 0), high + spare];
}

export function sparkline(floor) {
  if (floor.length < 2) return null;
  const y = scale(...range(floor.map(([, value]) => value)), 26, 2);
  const points = path(floor.map(([share, value]) => [share * 120, y(value)]));
  return svg("svg", { viewBox: "0 0 120 28", preserveAspectRatio: "none", "aria-hidden": true }, svg("polyline", { points }));
}

function valueTicks(low, high, inBytes) {
  const unit = inBytes ? unitOf(high).scale : 1;
  const rough = (high - low) / unit / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((factor) => factor * power >= rough) * power * unit, 1);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function timeTicks(from, to, most) {
  const step = TIME_STEPS.find((each) => (to - from) / each <= most) ?? (to - from) / most;
  const zone = new Date(from * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at <= to; at += step) {
    ticks.push([at, step >= 86400 || (at - zone) % 86400 === 0 ? day(at) : clock(at, step < 60)]);
  }
  return ticks;
}

// The forecast gets at most as much of the width as the history has.
function outlook(forecast, last, from) {
  if (!forecast) return null;
  const [start, , value] = last;
  const seconds = Math.min(forecast.seconds, start - from);
  const gain = forecast.per_second * forecast.seconds;
  const ceiling = value + gain;
  const until = (needs) => (needs ? [start + Math.min(seconds, needs), value + gain * Math.min(seconds / needs, 1)] : [start + seconds, value]);
  const isInSight = seconds === forecast.seconds;
  const corner = isInSight ? [[start + seconds, ceiling]] : [];
  return {
    line: [[start, value], until(forecast.seconds)],
    cone: [[start, value], until(forecast.earliest_seconds), ...corner, until(forecast.latest_seconds)],
    ceiling: isInSight ? ceiling : null,
    label: `${isInSight ? "meets" : "towards"} ${forecast.limit}`,
  };
}

function drawOutlook(ahead, at, right) {
  const [, y] = at([0, ahead.ceiling ?? 0]);
  return [
    svg("polygon", { class: "cone", points: path(ahead.cone.map(at)) }),
    svg("polyline", { class: "forecast", points: path(ahead.line.map(at)) }),
    ahead.ceiling !== null && svg("line", { class: "limit", x1: MARGIN.left, x2: right, y1: y, y2: y }),
    ahead.ceiling !== null && svg("text", { class: "limit", x: right, y: y - 6, "text-anchor": "end" }, ahead.label),
  ];
}

function drawLine({ columns }, at) {
  const [lows, highs] = [1, 2].map((index) => columns.map((column) => at([column[0], column[index]])));
  return [
    svg("polygon", { class: "band", points: path([...lows, ...[...highs].reverse()]) }),
    svg("polyline", { class: "line", points: path(highs.length > 1 ? highs : [...highs, ...highs]) }),
  ];
}

function drawMark(mark, x, bottom) {
  const top = mark.kind === "restart" ? bottom - 12 : MARGIN.top;
  return svg(
    "g",
    { class: `mark ${mark.kind}` },
    svg("title", {}, `${moment(mark.at)}: ${mark.text}`),
    svg("line", { x1: x, x2: x, y1: top, y2: bottom }),
    mark.kind !== "restart" && svg("circle", { cx: x, cy: top, r: 4 }),
  );
}

// A pointer or the arrow keys read values off it, and a drag zooms in.
function interact(element, picture, columns, { at, timeAt, describe, zoom, bottom }) {
  const reading = element.querySelector("output");
  const cursor = picture.appendChild(svg("circle", { class: "cursor", r: 0 }));
  const band = picture.appendChild(svg("rect", { class: "drag", y: MARGIN.top, height: bottom - MARGIN.top }));
  const xOf = (event) => event.clientX - picture.getBoundingClientRect().left;
  let [index, dragStart] = [columns.length - 1, null];

  function show(wanted) {
    index = Math.min(Math.max(wanted, 0), columns.length - 1);
    const [time, , value, pid] = columns[index];
    const [cx, cy] = at([time, value]);
    Object.entries({ cx, cy, r: 4 }).forEach(([name, number]) => cursor.setAttribute(name, number));
    reading.textContent = `${moment(time)}: ${describe(value)}${pid ? ` in pid ${pid}` : ""}`;
    element.dataset.inUse = "";
  }
  function leave() {
    [dragStart, reading.textContent] = [null, ""];
    cursor.setAttribute("r", 0);
    band.setAttribute("width", 0);
    delete element.dataset.inUse;
  }
  picture.onpointerdown = (event) => (dragStart = xOf(event));
  picture.onpointermove = (event) => {
    const time = timeAt(xOf(event));
    show(time > columns.at(-1)[0] ? Infinity : columns.findIndex((column) => column[0] >= time));
    if (dragStart === null) return;
    band.setAttribute("x", Math.min(dragStart, xOf(event)));
    band.setAttribute("width", Math.abs(dragStart - xOf(event)));
  };
  picture.onpointerup = (event) => {
    if (dragStart !== null && Math.abs(dragStart - xOf(event)) > LEAST_DRAG) zoom(timeAt(dragStart), timeAt(xOf(event)));
    dragStart = null;
  };
  picture.onkeydown = (event) => {
    const stride = Math.ceil(columns.length / 100);
    const step = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") leave();
    if (!step) return;
    event.preventDefault();
    show(index + step);
  };
  picture.onpointerleave = picture.onblur = leave;
}

function legend(data, ahead) {
  const entry = (kind, label) => html("li", {}, html("i", { class: kind }), label);
  const marked = Object.entries(MARKS).filter(([kind]) => data.marks.some((mark) => mark.kind === kind));
  return html(
    "ul",
    { class: "legend" },
    entry("measured", data.label),
    ahead && entry("forecast", ahead.ceiling === null ? `forecast, ${ahead.label}` : "forecast"),
    marked.map(([kind, label]) => entry(kind, label)),
  );
}

// Returns null where there is nothing to draw. The span is cut to where there are readings.
export function chart(data, width, zoom) {
  const columns = data.lines.flatMap((line) => line.columns.map((column) => [...column, line.pid]));
  if (!columns.length) return null;
  columns.sort((one, other) => one[0] - other[0]);
  const [from, height] = [columns[0][0], width < 600 ? 230 : 320];
  const newest = columns.filter((column) => column[0] === columns.at(-1)[0]).reduce((a, b) => (a[2] > b[2] ? a : b));
  const ahead = outlook(data.forecast, newest, from);
  const to = Math.max(ahead?.line[1][0] ?? 0, Math.min(data.to, 2 * newest[0] - from), from + 1);
  const values = [...columns.flatMap(([, low, high]) => [low, high]), ...(ahead?.cone.map(([, value]) => value) ?? [])];
  const ticks = valueTicks(...range(values), data.in_bytes);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const [x, y] = [scale(from, to, MARGIN.left, right), scale(ticks[0], ticks.at(-1), bottom, MARGIN.top)];
  const at = ([time, value]) => [x(time), y(value)];
  const describe = (value) => (data.in_bytes ? size(value, 2) : count(value));
  const picture = svg(
    "svg",
    { width, height, tabindex: 0, role: "img", "data-key": "chart", "aria-label": `Chart of ${data.label}. The arrow keys read its values.` },
    ticks.map((tick) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: MARGIN.left - 8, y: y(tick) + 4, "text-anchor": "end" }, describe(tick)),
    ]),
    timeTicks(from, to, width / 90).map(([tick, label]) => svg("text", { x: x(tick), y: height - 6, "text-anchor": "middle" }, label)),
    ahead && drawOutlook(ahead, at, right),
    data.marks.filter((mark) => mark.at >= from && mark.at <= to).map((mark) => drawMark(mark, x(mark.at), bottom)),
    data.lines.map((line) => drawLine(line, at)),
  );
  const element = html("div", { class: "chart" }, picture, html("div", { class: "toolbar" }, legend(data, ahead), html("output")));
  interact(element, picture, columns, { at, timeAt: scale(MARGIN.left, right, from, to), describe, zoom, bottom });
  return { element, from };
}
