"""The dashboard, in Chromium."""

import re
import shutil
import urllib.parse

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.history import support as history
from tests.gateway.migration import support as migration
from tests.support.admin import Admin
from tests.support.cluster import Cluster
from tests.support.gateway import until

MARKUP = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script><b id='planted'>"
VIEWS = [
    "Stores",
    "Migrations",
    "Replication",
    "Activity",
    "Clients",
    "Data",
    "History",
    "Configuration",
    "Overview",
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=60000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a gateway's page, which may raise no error, break no policy and ask no other host."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(60000)
    faults = []

    def note_error(said):
        if said.type == "error" and "Failed to load" not in said.text:
            faults.append(said.text)

    def open_page(gateway, view=""):
        origin = f"http://127.0.0.1:{gateway.ports['admin']}/"
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", note_error)
        page.on("request", lambda asked: asked.url.startswith(origin) or faults.append(asked.url))
        page.goto(f"{origin}#{view}")
        return page

    yield open_page
    context.close()
    assert faults == []


def go_to(page, title):
    page.locator("nav").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text(title)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def test_it_follows_a_live_migration(make_gateway, visit):
    stores = {"old": {"type": "memory"}, "new": {"type": "log"}}
    gateway = make_gateway("tarantool", store=lambda: stores, tarantool={"init": "init.lua"})
    (gateway.folder / "init.lua").write_text(migration.INIT + "fill('items', 1, 5000)")
    page = visit(migration.route(gateway).start(), "migrations")
    expect(page.get_by_text("Nothing is being moved")).to_be_visible()

    phase = page.locator(".steps [aria-current] b")
    migration.ask(gateway, until="verified", rate="200B/s")
    expect(phase).to_have_text("Copying")
    expect(fact(page, "Records")).to_have_text("5,000")
    expect(fact(page, "Copied")).to_have_text(re.compile("^[1-9]"))
    expect(fact(page, "Time left")).to_have_text(re.compile(r"\d"))
    go_to(page, "Overview")
    expect(page.locator(".node.route")).to_contain_text("to new: copying")
    expect(page.locator("path.moving")).to_have_count(1)
    page.locator(".summary").click()

    for until_phase in ["verified", "switched", "done"]:
        migration.ask(gateway, until=until_phase)
        expect(phase).to_have_text(until_phase.capitalize())
    expect(fact(page, "Mismatches")).to_have_text("0")
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "100")


def test_it_shows_a_replica_and_a_promotion(tmp_path, visit):
    with Cluster(tmp_path, "riak_http") as cluster:
        primary = cluster.add().start()
        page = visit(primary, "replication")
        expect(page.get_by_text("This node has no replicas")).to_be_visible()
        replica = cluster.add(primary).start().catch_up_with(primary)
        expect(page.locator("tr", has_text=replica.address)).to_contain_text("following")

        admin = Admin(replica)
        assert admin.get("/api/replication")["peers"][0]["role"] == "primary"
        assert admin.send("GET", "/readyz", role="primary").status == 503
        assert admin.send("POST", "/api/promote").status == 200
        until(lambda: admin.send("GET", "/readyz", role="primary").status == 200)
        expect(page.locator(".tile").first).to_contain_text("Replica")


def test_names_keys_and_values_made_of_html_stay_text(site, visit):
    escaped = urllib.parse.quote(MARKUP, safe="")
    path = f"/buckets/{escaped}/keys/{escaped}"
    assert site.riak.put(path, MARKUP, {"Content-Type": "text/html"}).status == 204
    page = visit(site.gateway, "data")
    page.locator(".list a", has_text=MARKUP).click()
    page.locator("td a", has_text=MARKUP).click()
    expect(page.locator("code.whole")).to_have_text(MARKUP)
    expect(page.locator("#record pre")).to_contain_text(MARKUP)
    assert page.locator("main img, main script, #planted").count() == 0

    until(lambda: site.riak.get(path) and site.admin.get("/api/hot-keys")[0]["key"] == MARKUP)
    go_to(page, "Activity")
    expect(page.locator("td a").first).to_have_text(MARKUP)
    assert page.locator("main img, main script, #planted").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_record_is_found_by_its_key_and_keeps_its_digits(site, visit):
    site.tarantool.replace("pairs", ["big", 2**63 - 1])
    page = visit(site.gateway, "data?collection=tarantool/pairs")
    page.get_by_label("Key").fill(f'["big", {2**63 - 1}]')
    page.keyboard.press("Enter")
    expect(page.locator("#record pre")).to_have_text(f'["big", {2**63 - 1}]')


def test_every_view_fits_a_phone_and_the_theme_follows_the_system(site, visit):
    page = visit(site.gateway)
    page.set_viewport_size({"width": 360, "height": 700})
    for title in VIEWS:
        go_to(page, title)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, title
    expect(page.locator("canvas")).to_have_count(4)
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)


def test_it_asks_for_a_login_and_says_when_the_gateway_is_gone(make_gateway, visit):
    users = {"öp": {"password": "pä:ss", "grants": {"*": "admin"}}}
    gateway = make_gateway("riak_http", users=users).start()
    page = visit(gateway, "config")

    def log_in(password):
        page.get_by_label("User").fill("öp")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")

    log_in("wrong")
    expect(page.get_by_text("Unknown user or wrong password")).to_be_visible()
    log_in("pä:ss")
    expect(page.locator("pre")).to_contain_text("password: hidden")
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_text("Reloaded.")).to_be_visible()
    gateway.stop()
    expect(page.get_by_text("Not reachable")).to_be_visible()


def test_a_record_and_a_users_changes_are_reverted_from_their_history(make_gateway, visit):
    gateway = make_gateway("tarantool", "riak_http", **history.SECTIONS)
    history.prepare(gateway).start()
    with (
        history.tarantool_as(gateway, "alice") as alice,
        history.tarantool_as(gateway, "mallory") as mallory,
    ):
        alice.insert("people", [1, "Ada", 1])
        alice.insert("people", [2, "Bob", 1])
        alice.update("people", 1, [("+", 2, 1)])
        mallory.replace("people", [1, MARKUP, 2])
        mallory.delete("people", 2)

        page = visit(gateway, "history?collection=tarantool/people")
        page.get_by_label("User").fill("root")
        page.get_by_label("Password").fill("secret")
        page.get_by_role("button", name="Log in").click()
        page.locator("#changes tbody tr").nth(1).click()
        expect(page.locator(".differences tbody tr")).to_have_text([f'name"Ada""{MARKUP}"'])
        assert page.locator("#planted").count() == 0

        revert = page.locator("#revert")
        revert.get_by_label("User").fill("mallory")
        revert.get_by_label("Since").fill("2020-01-01T00:00:01")
        revert.get_by_role("button", name="Dry run").click()
        expect(revert).to_contain_text("This would revert 2 records")
        assert alice.select("people").data == [[1, MARKUP, 2]]
        revert.get_by_role("button", name="Revert the changes of mallory").click()
        expect(revert).to_contain_text("Reverted 2 records")
        assert alice.select("people").data == [[1, "Ada", 2], [2, "Bob", 1]]

        page.get_by_label("As of").fill("2020-01-01T00:00:01")
        page.get_by_role("button", name="Read").click()
        expect(page.locator("#version")).to_contain_text("It did not exist at that time")
        page.locator("#versions tbody tr").last.click()
        page.get_by_role("button", name="Revert to this version").click()
        expect(page.locator("#versions tbody tr")).to_have_count(5)
        assert alice.select("people", 1).data == [[1, "Ada", 1]]
