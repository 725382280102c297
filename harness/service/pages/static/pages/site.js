// What every live page does: it counts down, keeps its boards fresh, and follows its job.

import { follow } from "./jobs.js";

const REFRESH_MS = 60_000;
const FRESH_PARTS = ["overview", "to-beat", "board", "recent"];
// The deadline is held against the server's clock, and the reader's may be wrong.
const clockOffsetMs = Date.parse(document.querySelector('meta[name="server-time"]').content) - Date.now();

const msUntil = (moment) => Date.parse(moment) - Date.now() - clockOffsetMs;

function countDown() {
  for (const clock of document.querySelectorAll("[data-countdown]")) {
    const seconds = Math.max(0, Math.ceil(msUntil(clock.dateTime) / 1000));
    const days = Math.floor(seconds / 86_400);
    clock.textContent = (days ? `${days}d ` : "") + new Date(seconds * 1000).toISOString().slice(11, 19);
  }
  const waiting = document.querySelector("[data-reload-at]");
  if (waiting && msUntil(waiting.dataset.reloadAt) < 0) {
    delete waiting.dataset.reloadAt;
    location.reload();
  }
}

export async function refresh() {
  const parts = FRESH_PARTS.map((id) => document.getElementById(id)).filter(Boolean);
  const response = parts.length && (await fetch(location.pathname).catch(() => null));
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of parts) {
    const now = fresh.getElementById(part.id);
    if (now && !now.isEqualNode(part)) part.replaceWith(now);
  }
}

countDown();
setInterval(countDown, 1000);
setInterval(() => document.hidden || refresh(), REFRESH_MS);
const panel = document.querySelector("[data-follow]");
if (panel) follow(panel.dataset.follow, panel);
