"""Runs a command in a pseudo-terminal, types into it and reads its screen."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios

from support.server import PATIENCE_SECONDS

PROMPT = ">>> "
LINE_END = "\x1b[?2004l"  # after each line, the editor has the terminal stop bracketing pastes
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


def plain(output):
    """Without styles and carriage returns."""
    return ESCAPE_SEQUENCE.sub("", output).replace("\r", "")


class Terminal:
    def __init__(self, command, environment):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 200))
        self._unread = b""
        # As the controlling terminal, it turns Ctrl-C into a signal.
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=environment | {"TERM": "xterm"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def _read(self):
        """False once the program has gone."""
        assert select.select([self._master], [], [], PATIENCE_SECONDS)[0], self._unread
        with contextlib.suppress(OSError):
            self._unread += os.read(self._master, 65536)
            return True
        return False

    def type(self, keys):
        os.write(self._master, keys.encode())

    def until(self, text=PROMPT):
        """Returns what is shown before the next `text`."""
        while text.encode() not in self._unread:
            assert self._read(), self._unread
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def enter(self, line, prompt=PROMPT):
        """Returns what is shown between that line's echo and the next prompt."""
        self.type(line + "\r")
        self.until(LINE_END)
        return self.until(prompt)

    def finish(self):
        """Returns the exit status, and the rest of what is shown."""
        while self._read():
            pass
        return self.process.wait(PATIENCE_SECONDS), self._unread.decode()

    def echoes(self):
        """Whether the terminal is as a shell would want it back."""
        wanted = termios.ECHO | termios.ICANON | termios.ISIG
        settings = termios.tcgetattr(self._master)
        return settings[3] & wanted == wanted and settings[6][termios.VINTR] == b"\x03"
