"""Builds the image with podman, and runs it as the compose file and the Kubernetes manifests do."""

import argparse
import contextlib
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from tests.image.containers import PASSWORD, from_compose, from_kubernetes, podman
from tests.support.client import Client
from tests.support.environment import REPOSITORY
from tests.support.postgres import Cluster, query
from tests.support.programs import require_program

IMAGE, WITH_CONFIG = "localhost/perdure-check", "localhost/perdure-check-with-config"
PATIENCE = 300


def build(base, folder):
    options = [require_program("podman"), "build", "--network=host"]
    base_options = [f"--build-arg=PYTHON_IMAGE={base}"] if base else []
    subprocess.run([*options, *base_options, "--tag", IMAGE, REPOSITORY], check=True)
    (recipe := folder / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY . /config\n")
    subprocess.run([*options, "--file", recipe, "--tag", WITH_CONFIG, REPOSITORY / "examples" / "demo"], check=True)


def require_a_password(cluster):
    """The role `perdure` gets one, as it does in the compose file."""
    query(cluster.url, f"CREATE ROLE perdure LOGIN PASSWORD '{PASSWORD}'")
    rules = cluster.folder / "data" / "pg_hba.conf"
    rules.write_text("host all perdure 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    query(cluster.url, "SELECT pg_reload_conf()")


def check(container, folder):
    """A refund parks under one worker, which is then killed. Another pays it once."""
    with contextlib.ExitStack() as cleanup:

        def start(name):
            return container(name).start(folder, cleanup)

        def healthy(started):
            started.process.wait_until(started.is_healthy, "it is healthy", timeout=PATIENCE)
            return started

        migration = start("migrate").process
        assert migration.wait(PATIENCE) == 0, migration.log
        api, first = map(healthy, [start("api"), start("worker")])
        assert api.execute("id", "-u").stdout.strip() != "0"
        key = api.execute("perdure", "keys", "create", "--tenant=default", "--name=me", "--role=admin").stdout.strip()
        client = cleanup.enter_context(Client(api.url, key))
        run = client.start("Refund order A-1 for 25 dollars.")
        [approval] = client.asked(run, timeout=PATIENCE)
        podman("kill", first.name)

        second = healthy(start("worker"))
        client.decide(approval)
        assert client.ended(run, timeout=PATIENCE)["output"] == "Refunded $25.00 for order A-1."
        assert len(second.execute("cat", "/tmp/perdure-demo-payments.jsonl").stdout.splitlines()) == 1
        assert (second.stop(), api.stop()) == (0, 0), second.process.log + api.process.log

        # A worker that missed this signal would take runs, and be killed in the middle of them.
        starting = start("worker")
        starting.process.wait_until(starting.is_running, "it has started", timeout=PATIENCE)
        assert starting.stop() != 128 + signal.SIGKILL, "a worker that was still starting ignored SIGTERM"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.image", description=__doc__)
    parser.add_argument("--base", metavar="IMAGE", help="build on this image instead of the Dockerfile's")
    base = parser.parse_args().base
    with tempfile.TemporaryDirectory() as scratch:
        build(base, Path(scratch))
        with Cluster() as cluster:
            require_a_password(cluster)
            for name, layout, image in (("compose", from_compose, IMAGE), ("kubernetes", from_kubernetes, WITH_CONFIG)):
                query(cluster.url, f"CREATE DATABASE {name} OWNER perdure")
                url = f"postgresql://perdure@127.0.0.1:{cluster.port}/{name}"
                check(partial(layout, image=image, database_url=url), Path(scratch))
                print(f"{name}: migrated, parked a refund, paid it once on another worker, and stopped", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the containers are removed too
    main()
