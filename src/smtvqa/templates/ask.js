// The page of `serve`. It shows a reply only while that is to the latest picture and question.

const [picture, image, upload, question, notice, offer, back, suggestions, scope, results] = [
  "#picture", "#picture img", "#upload input", "#question", "#notice",
  "#offer", "#back", "#suggestions", "#scope", "#results",
].map((it) => document.querySelector(it));
const OFFLINE = "The server cannot be reached. Your picture and question are kept, so try again";

let subject = null; // the fields that name the picture on show: `image` or `seed`, and `photos`
let looking = new AbortController(); // a newer picture ends both of these, a newer question one
let asking = new AbortController();
let isShown = Promise.resolve(false); // whether the latest picture arrived
let suggested = ""; // what the page itself last wrote into the box, and so may replace
let wantsPhotos = false;

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

function busy(text) {
  notice.replaceChildren(element("p", `${text}…`, "busy"));
}

function complain(text) {
  notice.replaceChildren(element("p", text.endsWith(".") ? text : `${text}.`, "problem"));
}

// Gives the reply, or null if it came too late or there is a problem, which it then shows.
async function post(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  let problem;
  try {
    const response = await fetch(path, { method: "POST", body, signal });
    const reply = response.status < 500 ? await response.json() : {};
    if (response.ok) return signal.aborted ? null : reply;
    problem = reply.detail ?? "The server failed. Its terminal says why";
  } catch {
    problem = OFFLINE;
  }
  if (!signal.aborted) complain(problem);
  return null;
}

function endQuestion() {
  asking.abort();
  asking = new AbortController();
  results.replaceChildren();
  return asking.signal;
}

// `fields` may be a promise. `then` runs once the picture is shown, unless a question came first.
function show(fields, doing, then = () => {}) {
  looking.abort();
  looking = new AbortController();
  const unasked = endQuestion();
  const { signal } = looking;
  busy(doing);
  picture.setAttribute("aria-busy", true);
  suggestions.inert = offer.inert = back.inert = true;
  isShown = look(fields, signal).then((reply) => {
    if (signal.aborted) return false;
    picture.setAttribute("aria-busy", false);
    suggestions.inert = offer.inert = back.inert = false;
    if (reply && !unasked.aborted) {
      notice.replaceChildren();
      then(reply);
    }
    return reply !== null;
  });
}

async function look(promised, signal) {
  let fields;
  try {
    fields = await promised;
  } catch (error) {
    if (!signal.aborted) complain(error.message);
    return null;
  }
  const reply = await post("/page/look", fields, signal);
  if (reply?.offer === "needed" && wantsPhotos) return look({ ...fields, photos: 1 }, signal);
  if (!reply) return null;
  subject = fields;
  Object.assign(image, { src: reply.picture, hidden: false });
  Object.assign(offer, { className: reply.offer ?? "", hidden: !reply.offer });
  back.hidden = !fields.photos;
  scope.replaceChildren(...reply.scope.map((it) => element("p", it)));
  suggestions.replaceChildren(...reply.suggestions.map((it) => element("button", it)));
  if (question.value === suggested && document.activeElement !== question) question.value = "";
  return reply;
}

async function ask(text) {
  const signal = endQuestion();
  const isWaiting = picture.getAttribute("aria-busy") === "true";
  if (isWaiting) suggested = ""; // it is asked about the new picture, so it stays
  busy(text.trim() ? `Answering “${text}”` : "Answering");
  // If the new picture fails, the question was not meant for the old one.
  if ((isWaiting && !(await isShown)) || signal.aborted) return;
  if (!subject) return complain("Draw a scene or upload a picture first");
  const reply = await post("/page/ask", { ...subject, question: text }, signal);
  if (!reply) return;
  // The server's templates have escaped all text. New elements start at the first step.
  notice.innerHTML = reply.answers;
  results.innerHTML = reply.results;
}

function suggest(text) {
  question.value = suggested = text;
  ask(text);
}

// A question that the visitor has typed, or is about to, is never replaced.
function suggestFirst(reply) {
  const isFree = question.value === "" && document.activeElement !== question;
  if (isFree && reply.suggestions.length) suggest(reply.suggestions[0]);
}

function draw() {
  show({ seed: crypto.getRandomValues(new Uint32Array(1))[0] }, "Drawing a scene", suggestFirst);
}

// A copy, so that it stays the picture on show even if the file is changed or moved.
async function copied(file) {
  const { megabytes } = upload.dataset;
  if (file.size > megabytes * 2 ** 20) {
    throw new Error(`${file.name} is over the limit of ${megabytes} MB`);
  }
  return { image: new File([await file.arrayBuffer()], file.name) };
}

function take(file) {
  if (file) show(copied(file), `Reading ${file.name}`);
}

function switchRun(toPhotos) {
  wantsPhotos = toPhotos;
  const fields = { image: subject.image, ...(toPhotos && { photos: 1 }) };
  const doing = toPhotos ? "Loading photos. A first download can take minutes" : "Going back";
  show(fields, doing, (reply) => (question.value.trim() ? ask(question.value) : suggestFirst(reply)));
}

document.querySelector("#asking").addEventListener("submit", (event) => {
  event.preventDefault();
  ask(question.value);
});
suggestions.addEventListener("click", ({ target }) => {
  if (target !== suggestions) suggest(target.textContent);
});
document.querySelector("#draw").addEventListener("click", draw);
document.querySelector("#upload button").addEventListener("click", () => upload.click());
upload.addEventListener("change", () => {
  take(upload.files[0]);
  upload.value = ""; // so that the same file can be chosen again
});
offer.querySelector("button").addEventListener("click", () => switchRun(true));
back.addEventListener("click", () => switchRun(false));
document.addEventListener("paste", (event) => take(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  take(event.dataTransfer.files[0]);
});
draw();
