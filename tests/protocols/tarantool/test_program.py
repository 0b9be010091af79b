"""kvgate under the name `tarantool`."""

import contextlib
import socket
import subprocess

import pytest
import tarantool
import yaml

from tests.support.gateway import KVGATE, free_port, until

SERVER = """
box.cfg{listen = arg[1]}
box.once('v1', function()
    box.schema.space.create('s'):create_index('pk')
    box.schema.user.create('app', {password = 'secret'})
    box.schema.user.grant('app', 'read,write,execute', 'universe')
end)
require('console').listen(arg[2])
box.ctl.on_shutdown(function() io.open('stopped', 'w'):close() end)
io.open('ready', 'w'):close()
"""


class Program:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "tarantool"
        self.path.symlink_to(KVGATE)
        self.port, self.console_port = free_port(), free_port()

    def run(self, *arguments):
        return subprocess.run(
            [self.path, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )

    def output_of(self, code):
        (self.folder / "script.lua").write_text(code + " os.exit(0)")
        outcome = self.run("script.lua")
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout.split()

    @contextlib.contextmanager
    def serving(self, listen=None):
        (self.folder / "server.lua").write_text(SERVER)
        ready = self.folder / "ready"
        ready.unlink(missing_ok=True)
        arguments = ["server.lua", listen or f"127.0.0.1:{self.port}", str(self.console_port)]
        process = subprocess.Popen([self.path, *arguments], cwd=self.folder)
        try:
            until(lambda: ready.exists() or process.poll() is not None)
            yield process
            if process.returncode is None:
                process.terminate()
                assert process.wait(30) == 0
        finally:
            process.kill()

    def connect(self, user="app", password="secret"):
        return tarantool.Connection("127.0.0.1", self.port, user=user, password=password)

    def console(self):
        link = socket.create_connection(("127.0.0.1", self.console_port), 30)
        assert b"Lua console" in link.recv(128, socket.MSG_WAITALL)
        return link.makefile("rw")


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def test_it_runs_scripts_as_tarantool_does(program):
    assert program.run("--version").stdout.startswith("Tarantool 3.3.0")
    assert program.run("-e", "io.write(6 * 7) os.exit(3)").returncode == 3
    (program.folder / "echo.lua").write_text("print(arg[0], arg[1], ...)")
    assert program.run("echo.lua", "x").stdout.split() == ["echo.lua", "x", "x"]
    failed = program.run("-e", "require('absent')")
    assert failed.returncode == 1
    assert "absent" in failed.stderr


def test_acknowledged_writes_outlive_a_kill(program):
    with program.serving() as process:
        program.connect().insert("s", [1, "kept"])
        with pytest.raises(tarantool.DatabaseError, match="denied"):
            program.connect(None, None).eval("return 1")
        process.kill()
        process.wait()
    with program.serving():
        assert program.connect().select("s").data == [[1, "kept"]]
    assert (program.folder / "stopped").exists()


def test_removing_the_snapshots_starts_afresh_and_destroys_nothing(program):
    count = "box.cfg{} print(box.space.s and box.space.s:len())"
    program.output_of("box.cfg{} box.schema.space.create('s'):create_index('pk')")
    assert program.output_of(count) == ["0"]
    (program.folder / "kvgate.snap").unlink()
    assert program.output_of(count) == ["nil"]
    assert len(list(program.folder.glob("kvgate-data*"))) == 2


def test_it_will_not_start_empty_beside_tarantools_own_data(program):
    (program.folder / "00000000000000000000.snap").write_text("SNAP\n0.13\n")
    outcome = program.run("-e", "box.cfg{} os.exit(0)")
    assert outcome.returncode == 1
    assert ".snap" in outcome.stderr


def test_the_console_answers_in_yaml_and_hangs_up_on_a_browser(program):
    with program.serving():
        console = program.console()
        for line, reply in [
            ("box.space.s:insert{1, 'a'}", [[1, "a"]]),
            ("1 + 1, {x = true}", [2, {"x": True}]),
            ("error('no', 0)", [{"error": "no"}]),
        ]:
            print(line, file=console, flush=True)
            assert yaml.safe_load("".join(iter(console.readline, "...\n"))) == reply
        browser = program.console()
        print("POST / HTTP/1.1\r\nHost: a\r\n\r\nbox.space.s:truncate()", file=browser, flush=True)
        with contextlib.suppress(ConnectionResetError):
            browser.read()
        assert len(program.connect().select("s")) == 1


def test_net_box_reaches_a_unix_socket(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with program.serving(f"unix/:{path}"):
        assert program.output_of(f"""
            require('fio').mkdir('client') box.cfg{{work_dir = 'client'}}
            local c = require('net.box').connect('app:secret@unix/:{path}')
            c.space.s:insert{{1, 10}}
            print(c.space.s:update(1, {{{{'+', 2, 5}}}})[2], c:eval('return ... * 2', {{4}}))
            print(select(2, pcall(c.space.s.insert, c.space.s, {{1}})).code)
            local stream = c:new_stream()
            stream:begin() stream.space.s:insert{{2}}
            print(#stream.space.s:select(), #c.space.s:select())
            stream:commit()
            print(c:call('box.space.s:len', {{}}, {{is_async = true}}):wait_result()[1])
        """) == ["15", "8", "3", "2", "1", "2"]


def test_the_operator_has_the_hosts_modules(program):
    assert program.output_of("""
        local fio, ffi, buffer = require('fio'), require('ffi'), require('buffer')
        assert(fio.mktree('a/b'))
        local file = fio.open('a/b/c.txt', {'O_RDWR', 'O_CREAT'}, tonumber('644', 8))
        file:write('hello') print(file:pread(3, 1), file:stat().size) file:close()
        print(fio.glob('a/*/*.txt')[1], fio.path.is_dir('a'), (fio.open('absent')))
        print(debug.sourcefile(), debug.sourcedir(), ffi.sizeof('pid_t'))
        local ibuf = buffer.ibuf()
        ffi.copy(ibuf:alloc(3), 'abc', 3) print(ffi.string(ibuf.rpos, ibuf:size()))
        print((require('popen').shell('echo piped', 'r'):read()))
    """) == ["ell", "5", "a/b/c.txt", "true", "nil", "script.lua", ".", "4", "abc", "piped"]
