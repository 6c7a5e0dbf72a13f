"""A pytest plugin that makes each case of a cmocka program a test, as `test_base.c::its_name`.

A program runs once, with the cases that were selected. A case is in the tier `check`, unless its
line in main's list ends with a comment such as `// tier: test`.
"""

import os
import re
import subprocess

import pytest
from support.server import available_devices, environment, is_sanitized

LIST = re.compile(r"CMUnitTest tests\[\] = \{(.*?)\};", re.DOTALL)
ENTRY = re.compile(r"\w+\(\s*(\w+)[^)]*\),?(?: *// tier: (\w+))?")
# What a case printed lies between its two lines. A crash leaves the second one out.
RESULT = re.compile(r"\[ RUN +\] (\w+)\n(.*?)(?:\[ *(OK|SKIPPED|FAILED) *\] \1\n|\Z)", re.DOTALL)


def build_folder(config):
    return config.rootpath / os.environ.get("PAGODA_TEST_BUILD", "build")


def pytest_collect_file(file_path, parent):
    return Program.from_parent(parent, path=file_path) if file_path.match("test_*.c") else None


class Program(pytest.File):
    def collect(self):
        self.entries = ENTRY.findall(LIST.search(self.path.read_text())[1])
        for name, tier in self.entries:
            case = Case.from_parent(self, name=name)
            case.add_marker(pytest.mark.tier(tier or "check"))
            yield case

    def setup(self):
        self.selected = [item.name for item in self.session.items if item.parent is self]
        left_out = [name for name, _ in self.entries if name not in self.selected]
        source = self.path.relative_to(self.config.rootpath)
        self.process = subprocess.run(
            build_folder(self.config) / source.with_suffix(""),
            cwd=self.config.rootpath,
            env=environment(PAGODA_TEST_LEAVE_OUT="|".join(left_out), **self.device_choice()),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        results = RESULT.findall(self.process.stdout)
        self.results = {name: (verdict, printed) for name, printed, verdict in results}

    def has_failed_case(self):
        return any(
            verdict == "FAILED" and name in self.selected
            for name, (verdict, _) in self.results.items()
        )

    def device_choice(self):
        """The kernel tests take every instruction set where there is time, or else the best."""
        build, tier = build_folder(self.config), self.config.option.tier
        if self.path.parent.name != "kernel" or tier == "full":
            return {}
        if tier == "test" and not is_sanitized(build):
            return {}
        return {"PAGODA_TEST_DEVICE": available_devices(build)[0]}


class Case(pytest.Item):
    def runtest(self):
        program, process = self.parent, self.parent.process
        verdict, printed = program.results.get(self.name, ("", ""))
        if verdict == "FAILED":
            pytest.fail(printed, pytrace=False)
        # A program can also fail after its cases, as with a leak. The last case reports that.
        fails_at_exit = process.returncode != 0 and not program.has_failed_case()
        if not verdict or fails_at_exit and self.name == program.selected[-1]:
            ending = f"{program.path.stem} ended with status {process.returncode}"
            pytest.fail(f"{ending}:\n{process.stdout}", pytrace=False)
        if verdict == "SKIPPED":
            if not printed.strip():
                pytest.fail("say why with print_message() before skip()", pytrace=False)
            pytest.skip(f"{self.nodeid}: {printed.strip()}")

    def reportinfo(self):
        return self.path, None, self.name
