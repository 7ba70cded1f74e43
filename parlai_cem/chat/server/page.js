"use strict";

const RELATIONS = { xReact: "Feels", xIntent: "Meant", xNeed: "Needed", xWant: "Wants", xEffect: "Then" };
const EMOTIONS_SHOWN = 5;
// Older turns are not sent, which keeps a long chat inside the server's limits.
const MESSAGES_SENT = 41;
const BYTES_SENT = 100000;

const [log, form, box, status, key, keyRow, restart] = ["log", "form", "message", "status", "key", "key-row", "restart"]
  .map((id) => document.getElementById(id));
let messages = [];
let pending = null;

// Strings become text nodes, so markup in a message stays text.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function reasons({ emotion, emotion_probs: probabilities, commonsense }) {
  const parts = [];
  if (probabilities) {
    const bars = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, EMOTIONS_SHOWN).map(([name, value]) =>
      element("label", {}, name, element("progress", { value }), element("span", {}, `${Math.round(100 * value)}%`)));
    parts.push(element("section", { className: "emotions" }, element("h2", {}, "Emotion"), ...bars));
  }
  if (commonsense) {
    const rows = Object.entries(RELATIONS).flatMap(([relation, name]) =>
      [element("dt", { title: relation }, name), element("dd", {}, commonsense[relation].join(", "))]);
    parts.push(element("section", { className: "inferences" }, element("h2", {}, "Inferences"), element("dl", {}, ...rows)));
  }
  const summary = element("summary", {}, `The model's guesses${emotion ? `: ${emotion}` : ""}`);
  return parts.length ? [element("details", { open: true }, summary, element("div", { className: "reasons" }, ...parts))] : [];
}

function show(message) {
  const className = message.role + (message.crisis ? " crisis" : "");
  const ariaLabel = message.role === "user" ? "You" : "Listener";
  const article = element("article", { className, ariaLabel }, element("p", {}, message.content), ...reasons(message));
  if (message.role === "assistant") log.querySelectorAll("details").forEach((details) => { details.open = false; });
  log.append(article);
  article.scrollIntoView({ block: "nearest" });
  return article;
}

function report(text, failed = false) {
  status.textContent = text;
  status.className = failed ? "failed" : "";
}

async function ask(conversation, signal) {
  let recent = conversation.slice(-MESSAGES_SENT);
  // The last reply always goes along: after a crisis, it is what keeps the next one careful.
  while (recent.length > 2 && new Blob([JSON.stringify(recent)]).size > BYTES_SENT) recent = recent.slice(1);
  const response = await fetch("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json", ...(key.value && { Authorization: `Bearer ${key.value}` }) },
    body: JSON.stringify({ messages: recent }),
    signal,
  });
  const body = await response.json();
  if (response.status === 401) keyRow.hidden = false;
  if (!response.ok) throw new Error(body.error.message);
  return body.choices[0].message;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const message = { role: "user", content: box.value.trim() };
  if (pending || !message.content) return;
  const { signal } = pending = new AbortController();
  const shown = show(message);
  box.value = "";
  report("Thinking…");
  try {
    const reply = await ask([...messages, message], signal);
    messages.push(message, { role: reply.role, content: reply.content });
    show(reply);
    report("");
  } catch (error) {
    if (signal.aborted) return;
    shown.remove();
    box.value = [message.content, box.value].filter(Boolean).join("\n");
    report(error instanceof TypeError ? "The server can't be reached. Your message is still in the box." : error.message, true);
  } finally {
    pending = null;
    (keyRow.hidden || key.value ? box : key).focus();
  }
});

box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});

restart.addEventListener("click", () => {
  pending?.abort();
  messages = [];
  log.replaceChildren();
  report("");
  box.focus();
});
