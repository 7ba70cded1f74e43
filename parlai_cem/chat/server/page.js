"use strict";

const RELATIONS = {
  xReact: "You may feel", xIntent: "You may have meant", xNeed: "Before this, you needed", xWant: "You may want",
  xEffect: "What it means for you",
};
const GUESSES_SHOWN = 3;
const MESSAGES_SENT = 199;
const SECONDS_TO_WAIT = 90;
const LINKS = JSON.parse(document.body.dataset.links);
const LINKED = new RegExp(`(?<![\\w/])(${Object.keys(LINKS).sort((a, b) => b.length - a.length)
  .map((text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")).join("|")})(?![\\w/])`);

const [scroller, log, form, box, status, key, keyRow, restart, help] =
  ["scroller", "log", "form", "message", "status", "key", "key-row", "restart", "help"].map((id) => document.getElementById(id));
let messages = [];
let pending = null;

// Strings become text nodes, so markup in a message stays text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Only the operator's helplines become links, whatever a model writes.
function linked(text) {
  return text.replace(/^- /gm, "").split(LINKED).map((part, index) => index % 2 === 0 ? part
    : element("a", { href: LINKS[part], target: part.startsWith("http") ? "_blank" : "" }, part.replace(/^https:\/\//, "")));
}

function guesses({ emotion_probs: probabilities, commonsense }) {
  const rows = Object.entries(RELATIONS).filter(([relation]) => commonsense?.[relation])
    .map(([relation, name]) => [name, commonsense[relation].slice(0, relation === "xReact" ? GUESSES_SHOWN : 1).join(", ")]);
  if (probabilities) {
    const likeliest = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, GUESSES_SHOWN);
    rows.unshift(["Your mood seems", likeliest.map(([name, share]) => `${name} ${Math.round(100 * share)}%`).join(", ")]);
  }
  if (!rows.length) return [];
  return [element("details", {}, element("summary", {}, "What the AI guessed"),
    element("p", {}, "These guesses shaped the reply. They can be wrong."),
    element("dl", {}, ...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])))];
}

// A reply taller than the screen is read from its start.
function revealNewest() {
  const newest = log.lastElementChild;
  newest?.scrollIntoView({ block: newest.offsetHeight > scroller.clientHeight ? "start" : "end" });
}

function show(message) {
  const isUser = message.role === "user";
  const properties = { className: message.role + (message.crisis ? " crisis" : ""), ariaLabel: isUser ? "You" : "Listener" };
  const words = element("p", {}, ...(isUser ? [message.content] : linked(message.content)));
  const article = log.appendChild(element("article", properties, words, ...guesses(message)));
  revealNewest();
  return article;
}

function report(text, failed = false) {
  status.textContent = text;
  status.className = failed ? "failed" : "";
}

function fitBox() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
}

async function ask(conversation, signal) {
  // Pasting often brings spaces and invisible characters along, and a header can't hold them.
  const token = key.value.replace(/[^\x21-\x7e]/g, "");
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: JSON.stringify({ messages: conversation.slice(-MESSAGES_SENT) }),
    signal: AbortSignal.any([signal, AbortSignal.timeout(1000 * SECONDS_TO_WAIT)]),
  });
  const body = await response.json().catch(() => null);
  keyRow.hidden = response.status !== 401;
  if (response.ok && body?.choices) return body.choices[0].message;
  throw new Error(response.status < 500 && body?.error?.message || "The listener isn't available just now.");
}

function explain(error) {
  const cause = error.name === "TimeoutError" ? "The listener took too long to answer."
    : error instanceof TypeError ? "The listener can't be reached." : error.message;
  return `${cause} Your message is still in the box. If it's urgent, use “Get help now”.`;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const message = { role: "user", content: box.value.trim() };
  if (pending || !message.content) return;
  const own = pending = new AbortController();
  box.value = "";
  fitBox();
  report("Thinking…");
  const shown = show(message);
  try {
    const reply = await ask([...messages, message], own.signal);
    if (own.signal.aborted) return;
    messages.push(message, { role: reply.role, content: reply.content });
    report("");
    show(reply);
  } catch (error) {
    if (own.signal.aborted) return;
    shown.remove();
    box.value = [message.content, box.value].filter(Boolean).join("\n");
    fitBox();
    report(explain(error), true);
  } finally {
    if (pending === own) pending = null;
  }
});

box.addEventListener("input", fitBox);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});

restart.addEventListener("click", () => {
  pending?.abort();
  pending = null;
  messages = [];
  box.value = "";
  fitBox();
  log.replaceChildren();
  report("");
  box.focus();
});

document.getElementById("help-button").addEventListener("click", () => help.showModal());
document.getElementById("help-close").addEventListener("click", () => help.close());
document.querySelectorAll(".linked").forEach((node) => node.replaceChildren(...linked(node.textContent)));
// A phone's keyboard takes half the screen when it opens.
new ResizeObserver(revealNewest).observe(scroller);
