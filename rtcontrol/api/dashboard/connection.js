// The connection to the service: requests, and a stream that reconnects automatically.

import { byId, toast } from "./dom.js";

const SILENT_MS = 1500, RETRY_MS = 700;

const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) {
  sessionStorage.token = given;
  history.replaceState(null, "", location.pathname);
}
byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = event.target.token.value.trim();
  event.target.reset();
};

export function send(method, path, body, timeoutMs = path === "/recording" ? 15000 : 4000) {
  return fetch(path, {
    method,
    body: body instanceof Blob || body === undefined ? body : JSON.stringify(body),
    headers: sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {},
    signal: AbortSignal.timeout(timeoutMs),
  });
}

// Returns the answer. If the request fails, shows the error and returns undefined.
export async function call(method, path, body, timeoutMessage = "The service did not answer.") {
  try {
    const answer = await send(method, path, body);
    const content = await answer.json();
    if (answer.ok) return content;
    toast(content.detail);
  } catch {
    toast(timeoutMessage);
  }
}

// For values that change faster than they can be sent: sends one request at a time, and skips to the newest value.
export function newestOnly(method, path, answered = () => {}) {
  let busy = false, next;
  return async (body) => {
    next = body;
    if (busy) return;
    for (busy = true; next !== undefined; ) {
      const sending = next;
      next = undefined;
      answered(await call(method, path, sending), next === undefined);
    }
    busy = false;
  };
}

export function watch({ onOverview, onPicture, onLost }) {
  let socket, lastMessageAt = performance.now(), decoding = false;

  async function picture(data) {
    if (decoding || document.hidden) return;
    decoding = true;
    try {
      const end = 4 + new DataView(data).getUint32(0, true);
      const scene = JSON.parse(new TextDecoder().decode(data.slice(4, end)));
      onPicture(scene, await createImageBitmap(new Blob([data.slice(end)], { type: "image/jpeg" })));
    } finally {
      decoding = false;
    }
  }

  async function open() {
    const answer = await send("GET", "/settings").catch(() => null);
    byId("login").hidden = answer?.status !== 401;
    if (!answer?.ok) return setTimeout(open, RETRY_MS);
    const token = sessionStorage.token;
    socket = new WebSocket(`${location.origin.replace("http", "ws")}/stream?display=true`, token ? ["bearer", token] : []);
    socket.binaryType = "arraybuffer";
    lastMessageAt = performance.now();
    socket.onclose = drop;
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return picture(data);
      lastMessageAt = performance.now();
      onOverview(JSON.parse(data));
    };
  }

  // A broken connection may never report that it has closed, so do not wait for that.
  function drop() {
    socket.onclose = socket.onmessage = null;
    socket.close();
    socket = null;
    onLost();
    setTimeout(open, RETRY_MS);
  }

  setInterval(() => socket && performance.now() - lastMessageAt > SILENT_MS && drop(), 250);
  open();
}
