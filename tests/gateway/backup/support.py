from tests.support.cluster import kvgate


def done(*arguments, **options):
    """Runs a command that must succeed, and returns its output."""
    outcome = kvgate(*arguments, **options)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


def refused(*arguments, **options):
    """Runs one that must fail, and returns all that it said."""
    outcome = kvgate(*arguments, **options)
    assert outcome.returncode == 1, outcome.stdout
    return outcome.stdout + outcome.stderr


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x20
    path.write_bytes(data)
