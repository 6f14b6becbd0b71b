import io
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

from beliefkit.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def error(self):
        """The one line that a failure prints."""
        assert self.status != 0
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder, after writing `files` there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BELIEFKIT_DEBUG", raising=False)

    def run(*arguments, files=None, stdin=None):
        for name, content in (files or {}).items():
            text = content if isinstance(content, str) else pd.DataFrame(content).to_csv(index=False)
            Path(name).write_text(text, encoding="utf-8", newline="")
        Path(".stdin").write_text(stdin or "", encoding="utf-8", newline="")
        with open(".stdin") as stream, monkeypatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.setattr("sys.stdin", stream)
            main([str(argument) for argument in arguments])
        Path(".stdin").unlink()
        return Outcome(ending.value.code, *capsys.readouterr())

    return run
