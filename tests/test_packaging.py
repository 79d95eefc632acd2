"""The package, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from conftest import ROOT, model_flags

NOT_SHIPPED = ("tests/", "benchmarks/", "examples/", "docs/")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_holds_every_file_and_runs_the_main_job(route, server, tours, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines()
    for name in (name for name in listed if (ROOT / name).exists()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if route == "wheel":
        run(*pip, "wheel", *alone, "-w", tmp_path, source)
        (origin,) = tmp_path.glob("*.whl")
    else:
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all"):
            run("git", *step.split(), cwd=source)
        origin = f"git+{source.as_uri()}"
    run(*pip, "install", *alone, "--target", site, origin)

    def shipped(folder):
        names = {
            path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.suffix in (".py", ".html", ".csv")
        }
        return {name for name in names if not name.startswith((*NOT_SHIPPED, "build/"))}

    assert shipped(site / "labelwright") == shipped(source)
    # Without `site`, the interpreter cannot see an editable install of the checkout.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    Path("tasks.py").write_text("raise SystemExit('a file of the user, which must not be imported')")
    command = [sys.executable, "-S", site / "bin" / "labelwright"]
    flags = ["--text", "description", *model_flags(server)]
    assert "Cross-validated weighted F1" in run(
        *command, "compile", tours, "--label", "category", *flags, env=environment
    )
    assert "56 rows" in run(*command, "predict", "classifier.json", tours, *flags, env=environment)
