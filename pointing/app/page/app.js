// The page's state and controls. Labels, file names and replies reach the document only as text.

import { PhotoCanvas } from "./canvas.js";

const COLORS = ["#ff4fd8", "#29d8ff", "#ffe119", "#ff7a1a", "#ffffff", "#9dff3a", "#b18cff", "#ff5252", "#1de9b6"];
const $ = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

// What this tab asks about. The server holds everything that is saved.
const view = { labels: [], thresholds: {}, question: "" };
const edited = [], rows = new Map(), counting = new Set();
let status = {}, photos = [], photo = null, current = null, label = null, queue = Promise.resolve(), listings = 0;

const colorOf = (name) => COLORS[Math.max(0, view.labels.indexOf(name)) % COLORS.length];
const canvas = new PhotoCanvas($("canvas"), { onClick, onRegion: markDone, colorOf });

async function request(path, body) {
  const options = body instanceof Blob ? { body } : { body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  const response = await fetch(`api/${path}`, body && { method: "POST", ...options }).catch(() => {
    throw new Error("The app is not running, so nothing new is saved. Start it again to continue.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
const ask = async (path, body) => (await request(path, body)).json();
const showError = (error) => Object.assign($("error"), { textContent: error?.message ?? "", hidden: !error });

// Steps run one at a time, in the order of the clicks, so each sees the result of the one before.
const enqueue = (step) => (queue = queue.then(step).catch(showError).then(render));
const act = (step) => { showError(null); return enqueue(step); };

async function send(kind, more = {}) {
  if (current === null) return;
  const points = (more.points ?? []).map(([x, y, name]) => ({ x, y, label: name }));
  photo = canvas.photo = await ask("photo", { kind, name: current, view, ...more, points });
  if (kind === "reopen" || kind === "undo") countIfNeeded();
  if (kind !== "show" && kind !== "undo") edited.push(current);
  Object.assign(photos.find((it) => it.name === current) ?? {}, { state: photo.state, counts: photo.counts });
}

async function open(name) {
  [current, photo, canvas.photo, canvas.image] = [name, null, null, null];
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  rows.get(name)?.scrollIntoView({ block: "nearest" });
  await send("show");
  canvas.image = await createImageBitmap(await (await request(`image?name=${encodeURIComponent(name)}`)).blob());
  canvas.fit();
  countIfNeeded();
}

// The model may be slow, so it is asked outside the queue, and the photo that is open by then is shown again.
function countIfNeeded() {
  const name = current, key = JSON.stringify([name, view.labels, view.question]);
  if (!photo?.uncounted || counting.has(key)) return;
  counting.add(key);
  ask("photo", { kind: "count", name, view }).catch(showError)
    .then(() => enqueue(() => send("show").finally(() => counting.delete(key))));
}
const isCounting = () => photo?.uncounted && [...counting].some((key) => JSON.parse(key)[0] === current);

async function listPhotos() {
  const number = ++listings, listed = await ask("photos", view);
  if (number === listings) photos = listed;
}

const changeView = (change) => act(async () => {
  change();
  await send("show");
  countIfNeeded();
  status.revision = null;
});

function onClick(x, y, reach) {
  const name = current;
  act(async () => {
    if (!photo || name !== current || view.question) return;
    const distance = (point) => Math.hypot(point[0] - x, point[1] - y);
    const [hit] = [...photo.points, ...photo.suggested].filter((it) => distance(it) <= reach).sort((a, b) => distance(a) - distance(b));
    if (hit) return send("remove", { points: [hit] });
    if (x < 0 || y < 0 || x > photo.size[0] || y > photo.size[1]) return;
    if (label === null) view.labels.push((label = "objects"));
    await send("add", { points: [[x, y, label]] });
  });
}

function markDone(region) {
  const name = current;
  canvas.drawsRegion = false;
  act(async () => {
    if (!canvas.image || name !== current || view.question || isCounting()) return;
    // It is chosen before the wait, during which the list may be sorted again.
    const index = photos.findIndex((it) => it.name === current);
    const next = [...photos.slice(index + 1), ...photos.slice(0, index)].find((it) => it.state !== "done");
    await send("done", { region, points: photo.suggested });
    if (!region && next) await open(next.name);
  });
}

const move = (by) => act(() => photos.length && open(photos.at((photos.findIndex((it) => it.name === current) + by) % photos.length).name));

const upload = (files) => act(async () => {
  const names = [];
  for (const file of files) await ask(`upload?name=${encodeURIComponent(file.name)}`, file).then((it) => names.push(it), showError);
  await listPhotos();
  if (names.length) await open(names[0]);
});

function save(blob, name) {
  const link = make("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function poll() {
  const before = status, after = await ask("status");
  if (before.offline) showError(null);
  const isNewModel = after.model?.name !== before.model?.name;
  if (isNewModel) view.thresholds = {};
  view.labels = [...new Set([...view.labels, ...(isNewModel ? after.model?.labels ?? [] : []), ...after.labels])];
  label ??= view.labels[0] ?? null;
  status = after;
  if (after.revision === before.revision && !isNewModel && !before.offline) {
    return JSON.stringify(after) !== JSON.stringify(before) && render();
  }
  await listPhotos();
  await enqueue(async () => {
    const wanted = decodeURIComponent(location.hash.slice(1));
    const first = photos.find((it) => it.name === wanted) ?? photos.find((it) => it.state !== "done") ?? photos[0];
    if (current === null && first) await open(first.name);
    else if (photo) await send("show");
    if (isNewModel) countIfNeeded();
  });
}

function hint() {
  const done = photos.filter((it) => it.state === "done").length;
  if (!photos.length) return "Drop photos anywhere on this page, or press Add photos.";
  if (!photo) return "";
  if (isCounting()) return view.question ? "Asking..." : "Counting...";
  if (view.question) return "Clear the question to go back to counting.";
  if (canvas.drawsRegion) return "Drag a rectangle in which every object has a point. Training uses only what is done.";
  if (photo.state === "done") return "This photo is done, and its count is yours. You can still add and remove points.";
  if (photo.suggested.length) return "Rings are the model's points. Click the wrong ones and the objects that it missed, then press Photo done.";
  if (!view.labels.length) return "Type what you count under Labels, such as “pear”. Then click once on each object.";
  if (!photo.points.length && done >= 5 && !status.model && !status.busy) return "Label more photos, or press Train to let a model do the others.";
  return "Click each object, or click a point to remove it. When all have a point, press Photo done.\nToo many? Finish one part, and press Region done.";
}

function renderPhotos() {
  const buttons = photos.map(({ name, state, status: outcome, counts }) => {
    if (!rows.has(name)) rows.set(name, make("button", { title: name, onclick: () => act(() => open(name)) }, make("span", {}, make("bdi", {}, name)), make("b")));
    const row = rows.get(name), known = counts.filter(Number.isInteger);
    const total = (known.length ? known.reduce((sum, it) => sum + it) : "") + (outcome === "ok" ? "" : " !");
    if (row.className !== state) row.className = state;
    if (row.lastChild.textContent !== total) row.lastChild.textContent = total;
    if (row.ariaCurrent !== String(name === current)) row.ariaCurrent = name === current;
    return row;
  });
  const shown = [...$("photos").children];
  if (buttons.length !== shown.length || buttons.some((it, index) => it !== shown[index])) $("photos").replaceChildren(...buttons);
  const done = photos.filter((it) => it.state === "done").length;
  $("summary").textContent = `${done} of ${photos.length} done${status.model ? ", least certain first" : ""}`;
}

function renderLabels() {
  // The rows are kept while the labels are the same, because a slider may be in use.
  const key = JSON.stringify(view.labels);
  if ($("labels").dataset.key !== key) $("labels").replaceChildren(...view.labels.map(labelRow));
  Object.assign($("labels"), { hidden: Boolean(view.question) }).dataset.key = key;
  view.labels.forEach((name, index) => {
    const [choose, remove, filter] = $("labels").children[index].children, model = status.model;
    choose.ariaCurrent = name === label;
    choose.lastChild.textContent = photo?.counts[index] ?? (photo?.points.filter((it) => it[2] === name).length || (model ? "" : 0));
    remove.hidden = status.labels?.includes(name);
    filter.hidden = !photo?.adjustable.includes(name) || photo.state === "done";
    if (filter.hidden) return;
    const value = [view.thresholds[name], model.thresholds[name], model.thresholds[""]].find(Number.isFinite);
    filter.firstChild.textContent = `Minimum confidence ${value.toFixed(2)}`;
    Object.assign(filter.lastChild, { min: model.lowest, value });
  });
}

function labelRow(name) {
  const dot = make("i"), slider = make("input", { type: "range", max: 1, step: 0.01, ariaLabel: `Minimum confidence for ${name}` });
  dot.style.background = colorOf(name);
  slider.oninput = () => {
    view.thresholds = { ...view.thresholds, [name]: slider.valueAsNumber };
    changeView(() => {});
  };
  const remove = () => changeView(() => {
    view.labels = view.labels.filter((it) => it !== name);
    if (label === name) label = view.labels[0] ?? null;
  });
  return make("div", { className: "label" },
    make("button", { onclick: () => act(() => (label = name)) }, dot, make("span", {}, name), make("b")),
    make("button", { onclick: remove, ariaLabel: `Remove ${name}` }, "×"),
    make("label", { className: "quiet" }, "", slider));
}

function render() {
  const { model, busy, folder } = status;
  const texts = {
    name: current, hint: hint(), message: status.message, notes: photo?.notes.join("\n"), replies: photo?.replies.join("\n"),
    answer: view.question && String(photo?.counts[0] ?? ""),
    model: model ? model.name.replace(`${folder}/`, "") : "None yet. Finish a few photos, then train one.",
    saved: folder ? "Every click is saved in labels.jsonl, beside the photos."
      : "Photos and corrections last until the app stops. To keep them and train, run: pointing app FOLDER --model MODEL",
  };
  for (const [id, text] of Object.entries(texts)) if ($(id).textContent !== (text ?? "")) $(id).textContent = text ?? "";
  const visible = {
    asking: model, question: model?.takes_questions, train: folder && !busy, resume: status.can_resume && !busy, count: model && !busy, stop: busy, progress: busy,
  };
  for (const [id, isVisible] of Object.entries(visible)) $(id).hidden = !isVisible;
  for (const id of ["done", "region"]) $(id).disabled = !canvas.image || view.question || isCounting() || photo.state === "done";
  $("reopen").disabled = !photo || photo.complete?.length === 0;
  $("region").ariaPressed = canvas.drawsRegion;
  $("message").className = status.failed ? "warning" : "";
  if (Number.isFinite(status.fraction)) $("progress").value = status.fraction;
  else $("progress").removeAttribute("value");
  renderPhotos();
  renderLabels();
  canvas.draw();
}

const clicks = {
  previous: () => move(-1), next: () => move(1), done: () => markDone(null), reopen: () => act(() => send("reopen")),
  smaller: () => canvas.zoom(1 / 1.5), larger: () => canvas.zoom(1.5), fit: () => canvas.fit(),
  region: () => { canvas.drawsRegion = !canvas.drawsRegion; render(); },
  choose: () => $("files").click(),
  picture: () => $("canvas").toBlob((blob) => save(blob, "points.png")),
  undo: () => act(async () => {
    const name = edited.pop() ?? current;
    if (name !== current) await open(name);
    await send("undo");
  }),
};
for (const id of ["train", "resume", "count", "stop"]) clicks[id] = () => act(() => ask(`job/${id}`, view)).then(poll).catch(showError);
for (const id of ["counts", "points"]) clicks[id] = () => act(async () => save(await (await request(`${id}.csv`, view)).blob(), `${id}.csv`));
for (const [id, click] of Object.entries(clicks)) $(id).onclick = click;
// A control that kept the focus after a click would take the next Enter for itself.
document.onclick = (event) => event.detail && event.target.closest("button, summary, [type=range]")?.blur();

const KEYS = { arrowleft: "previous", arrowright: "next", enter: "done", z: "undo", r: "region", f: "fit", "-": "smaller", "+": "larger", "=": "larger" };
document.onkeydown = document.onkeyup = (event) => {
  const key = event.key.toLowerCase(), isDown = event.type === "keydown";
  if (event.target.matches("input") || (key === "enter" && (event.repeat || event.target.matches("button, summary")))) return;
  if ((event.ctrlKey || event.metaKey || event.altKey) && (key !== "z" || event.shiftKey)) return;
  if (key === "h") canvas.hidesPoints = isDown;
  else if (key === "escape") canvas.drawsRegion = false;
  else if (isDown && KEYS[key]) $(KEYS[key]).click();
  else if (isDown && /^[1-9]$/.test(key)) enqueue(() => (label = view.labels[key - 1] ?? label));
  else return;
  event.preventDefault();
  render();
};
$("label").onchange = ({ target }) => {
  const name = target.value.trim().replace(/\s+/g, " ").normalize();
  target.value = "";
  target.blur();
  if (name) changeView(() => {
    label = view.labels.find((it) => it.toLowerCase() === name.toLowerCase()) ?? name;
    view.labels = [...new Set([...view.labels, label])];
  });
};
$("question").onchange = ({ target }) => changeView(() => (view.question = target.value.trim()));
$("files").onchange = ({ target }) => upload([...target.files]).then(() => (target.value = ""));
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => { event.preventDefault(); upload([...event.dataTransfer.files]); };

for (;;) {
  await poll().catch((error) => { status.offline = true; showError(error); });
  await new Promise((resolve) => setTimeout(resolve, 700));
}
