// Calls /api, as whoever has logged in. The login lasts as long as the browser's tab.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function logIn(user, password) {
  const bytes = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem("login", btoa(String.fromCharCode(...bytes)));
}

export const logOut = () => sessionStorage.removeItem("login");
export const hasLogin = () => sessionStorage.getItem("login") !== null;

// JavaScript's numbers would round a stored 64-bit integer, so those keep their digits.
export class Digits {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

function keepDigits(key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source;
  return rounded ? new Digits(context.source) : value;
}

export async function api(path, query = {}, method = "GET", sent = undefined) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  // This header keeps the browser's own login box away.
  const headers = { "X-Requested-With": "dashboard" };
  if (hasLogin()) headers.Authorization = `Basic ${sessionStorage.getItem("login")}`;
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, {
    method,
    headers,
    body: JSON.stringify(sent),
    signal: AbortSignal.timeout(method === "GET" ? 15000 : 120000),
  });
  const isJson = response.headers.get("Content-Type") === "application/json";
  const text = await response.text();
  const body = isJson ? JSON.parse(text, path.startsWith("record") ? keepDigits : undefined) : null;
  if (!response.ok) throw new Refusal(response.status, body?.error.message ?? response.statusText);
  return body;
}
