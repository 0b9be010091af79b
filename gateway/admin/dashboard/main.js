// The frame, the login, and the loop that keeps the page live.
//
// A view is {title, load(query, status), render(loaded, shared)}. `load` is optional, and is called
// each second unless the view is `still`.

import { activity } from "./activity.js";
import { api, hasLogin, logIn, logOut, Refusal } from "./api.js";
import { drawCharts } from "./charts.js";
import { clients } from "./clients.js";
import { config } from "./config.js";
import { data } from "./data.js";
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { history } from "./history.js";
import { migrations } from "./migrations.js";
import { overview } from "./overview.js";
import { badge, empty, icon, link, notice } from "./parts.js";
import { replication } from "./replication.js";
import { stores } from "./stores.js";

const VIEWS = { overview, stores, migrations, replication, activity, clients, data, history, config };
const INTERVAL_MS = 1000;

let shown = null; // {hash, name, query, status, migrations, loaded}, as last fetched whole.
let failure = null;
let wantsLogin = false;
let turn = 0;
let timer;

function place() {
  const [name, ...rest] = location.hash.slice(1).split("?");
  const query = Object.fromEntries(new URLSearchParams(rest.join("?")));
  return { hash: location.hash, name: Object.hasOwn(VIEWS, name) ? name : "overview", query };
}

// ---- The theme ----

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light");

function switchTheme() {
  localStorage.setItem("theme", theme() === "dark" ? "light" : "dark");
  draw();
}

// ---- Drawing ----

const brand = () => h("a.brand", { href: link("overview") }, h("img", { src: "dashboard/logo.svg", alt: "" }), "kvgate");

function loginForm() {
  const submit = (event) => {
    event.preventDefault();
    logIn(event.target.elements.user.value, event.target.elements.password.value);
    wantsLogin = false;
    refresh();
  };
  return h(
    "form.card.login",
    { onsubmit: submit },
    brand(),
    h("label", "User", h("input", { name: "user", autocomplete: "username", autofocus: true, required: true })),
    h("label", "Password", h("input", { name: "password", type: "password", autocomplete: "current-password" })),
    h("button.primary", "Log in"),
    failure?.hadLogin && notice("critical", format.sentence(failure.message)),
  );
}

function health() {
  if (failure) return badge(failure instanceof Refusal ? format.sentence(failure.message) : "Not reachable", "critical");
  if (!shown) return badge("Connecting");
  const { health, problems } = shown.status;
  const text = health === "ok" ? "All is well" : format.plural(problems.length, "problem");
  return h("a.health", { href: link("overview"), class: health }, icon(health), text);
}

function account({ user }) {
  const change = () => {
    wantsLogin = !hasLogin();
    logOut();
    shown = null;
    refresh();
  };
  return h("button", { onclick: change }, hasLogin() ? `Log out ${user}` : "Log in");
}

function frame() {
  const name = shown?.name ?? place().name;
  const moving = shown?.migrations.filter((one) => one.phase !== "done").length;
  const entry = ([key, view]) =>
    h("a", { href: link(key), "aria-current": key === name && "page" }, icon(key), view.title, key === "migrations" && moving > 0 && badge(moving, "busy"));
  const waiting = h("section.card", empty(failure ? "There is no answer yet" : "Connecting", "This page keeps trying."));
  return [
    h(
      "aside",
      brand(),
      h("nav", Object.entries(VIEWS).map(entry)),
      h("footer", shown && [h("div", `Version ${shown.status.version}`), h("div", `Up ${format.duration(shown.status.uptime_seconds)}`)]),
    ),
    h(
      "main",
      h(
        "header.bar",
        h("h1", VIEWS[name].title),
        health(),
        h("div.tools", shown && account(shown.status), h("button", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme"))),
      ),
      h("div.stack", { id: `view-${name}`, class: failure && shown && "stale" }, shown ? VIEWS[name].render(shown.loaded, { ...shown, refresh }) : waiting),
    ),
  ];
}

const isLoggingIn = () => wantsLogin || failure?.hadLogin !== undefined;

function draw() {
  document.documentElement.dataset.theme = theme();
  document.title = shown && shown.status.health !== "ok" ? `(${shown.status.problems.length}) kvgate` : "kvgate";
  patch(document.getElementById("app"), h("div", { id: "app" }, isLoggingIn() ? loginForm() : frame()));
  drawCharts();
}

// ---- Fetching ----

async function fetchAll() {
  const here = place();
  const view = VIEWS[here.name];
  // Alone, so that a wrong password counts as one failed login.
  const status = await api("status");
  const kept = view.still && shown?.hash === here.hash;
  const [migrations, loaded] = await Promise.all([api("migrations"), kept ? shown.loaded : view.load?.(here.query, status)]);
  return { ...here, status, migrations, loaded };
}

async function refresh() {
  const own = ++turn;
  clearTimeout(timer);
  const result = await fetchAll().catch((error) => error);
  if (own !== turn) return;
  failure = result instanceof Error ? result : null;
  if (!failure) {
    if (shown && shown.name !== result.name) VIEWS[shown.name].leave?.();
    if (shown && (shown.name !== result.name || shown.query.id !== result.query.id)) scrollTo(0, 0);
    shown = result;
  } else if ([401, 403].includes(failure.status)) {
    failure.hadLogin = hasLogin();
    logOut();
    shown = null;
  } else if (shown?.name !== place().name) {
    shown = null;
  }
  if (!isLoggingIn() && !document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
  draw();
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
prefersDark.addEventListener("change", draw);
document.documentElement.dataset.theme = theme();
refresh();
