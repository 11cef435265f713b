import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import warnings
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

import promptflow_icl as icl
from promptflow_icl.cluster.batches import on_cluster
from promptflow_icl.cluster.connection import contained
from promptflow_icl.files import bundled
from promptflow_icl.testing import FakeLM
from tests.helpers import WordEmbedder, answer
from tests.lm.conftest import Mock

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def logs():
    # A socket's path must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as changes:
        changes.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


class Witness:
    """Notes each copy of itself on a worker, and kills the first worker to see `fatal`."""

    def __init__(self, folder, fatal):
        self.folder, self.fatal, self.copied = folder, fatal, False

    def __setstate__(self, state):
        import ray

        vars(self).update(state, copied=True)
        with (self.folder / "copies").open("a") as file:
            print(ray.get_runtime_context().get_node_id(), os.getpid(), file=file)

    def see(self, text):
        if self.copied and self.fatal in text and not (self.folder / "killed").exists():
            (self.folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def check(self):
        nodes, workers = zip(*map(str.split, (self.folder / "copies").open()), strict=True)
        assert (self.folder / "killed").exists()
        assert len(set(nodes)) == 2
        assert len(workers) == len(set(workers))


class WatchedEmbedder(WordEmbedder):
    def __init__(self, witness):
        super().__init__()
        self.witness = witness

    def embed_passages(self, texts):
        self.witness.see(" ".join(texts))
        return self.embed_queries(texts)


def stored(index):
    [segment] = index.path.glob("segment-*")
    return {file.name: file.read_bytes() for file in segment.iterdir()}


def outcomes(result):
    return [(r["id"], r["prediction"], r["scores"], r["usage"]) for r in result.records]


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def address(cls, logs):
        with contained(own_token=True):
            from ray.cluster_utils import Cluster

            cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
            try:
                cluster.add_node()
                yield cluster.address
            finally:
                cluster.shutdown()

    def test_an_index_equals_one_process_s_though_a_worker_dies(self, address, tmp_path, capsys):
        passages = [icl.Passage(id=str(n), text=f"item{n} of kind{n % 7}") for n in range(6000)]
        witness = Witness(tmp_path, "item3000 ")
        options = {"embedder": WatchedEmbedder(witness), "reranker": None}
        with pytest.warns(match="Ray: A worker died"):
            spread = icl.Index.build(passages, tmp_path / "spread", ray=address, **options)
        assert capsys.readouterr().out == ""
        alone = icl.Index.build(passages, tmp_path / "alone", **options)
        assert stored(spread) == stored(alone)
        assert spread.report == alone.report
        witness.check()

    def test_scores_equal_one_process_s_though_a_worker_is_killed(self, address, tmp_path):
        passages = [icl.Passage(title=f"t{n}", text=f"word{n} means m{n}") for n in range(100)]
        index = icl.Index.build(passages, tmp_path / "i", embedder=WordEmbedder(), reranker=None)
        examples = [icl.Example({"question": f"word{n}?"}, f"m{n % 80}") for n in range(100)]
        program = icl.retrieve(index, k=1)(icl.few_shot(examples[:3], k=2)(answer))
        witness = Witness(tmp_path, "word50?")

        def reply(prompt):
            witness.see(prompt)
            if "word7?" in prompt:
                return icl.LMError("This one fails.")
            return prompt.rpartition(" means ")[2].split()[0]

        with icl.using(FakeLM(reply)):
            spread = icl.evaluate(program, examples, out=tmp_path / "a", concurrency=4, ray=address)
            alone = icl.evaluate(program, examples, out=tmp_path / "b")
        assert outcomes(spread) == outcomes(alone)
        assert (spread.n, spread.failed, spread.score) == (100, 1, alone.score)
        assert alone.score > 50
        witness.check()

    def test_a_worker_s_warning_and_error_reach_the_caller_as_they_are(self, address):
        def work(_):
            warnings.warn("Careful.", stacklevel=1)
            raise icl.LMUnavailable("No model.")

        with pytest.warns(match="Careful"), pytest.raises(icl.LMUnavailable, match=r"^No model.$"):
            list(on_cluster(address, work, [1]))

    def test_real_models_give_the_same_index_and_scores(self, address, tmp_path):
        sample = bundled("indexes") / "sample-corpus"
        spread = icl.Index.build(sample, tmp_path / "spread", ray=address)
        assert stored(spread) == stored(icl.Index.build(sample, tmp_path / "alone"))
        asked = json.loads((bundled("programs") / "samples/hotpotqa.json").read_text())[:3]
        examples = [icl.Example({"question": row["question"]}, row["answer"]) for row in asked]
        program = icl.retrieve(spread, k=2)(answer)
        with icl.using("hf:google/flan-t5-small"):
            runs = [icl.evaluate(program, examples, icl.f1, ray=ray) for ray in (address, None)]
        assert outcomes(runs[0]) == outcomes(runs[1])
        assert runs[0].failed == 0


def test_a_local_cluster_keeps_to_loopback_and_logs_no_key(tmp_path, logs):
    (tmp_path / "wording.py").write_text("def polite(text):\n    return text + ', please'\n")
    (tmp_path / "capitals.py").write_text(
        "import promptflow_icl as icl\nfrom wording import polite\n"
        "@icl.step\ndef ask(question: str) -> str: ...\n"
        "def capital(country: str) -> str:\n    return ask(polite(country))\n"
    )
    (tmp_path / "data.csv").write_text("country,answer\nFrance,Paris\nPeru,Lima\n")
    server, commands, addresses = Mock(), [], []

    def look_around(handler):
        for process in [parent := psutil.Process(command.pid), *parent.children(recursive=True)]:
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                commands.extend(process.cmdline())
                addresses.extend(e for c in process.net_connections() for e in (c.laddr, c.raddr))
        handler.say("Paris")

    server.default = look_around
    arguments = "eval capitals.py:capital --data data.csv --ray local --json --lm"
    command = subprocess.Popen(
        [
            Path(sys.executable).with_name("icl"),
            *arguments.split(),
            server.url.replace("//", "//me:s3cret-word@"),
        ],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    out, err = command.communicate()
    server.stop()
    assert json.loads(out)["exact_match"] == 50
    assert all(seen.headers["authorization"].startswith("Basic ") for seen in server.seen)
    hosts = {ip_address(end.ip.removeprefix("::ffff:")) for end in addresses if end}
    assert hosts and all(host.is_loopback for host in hosts)
    assert any(word.endswith("raylet") for word in commands)
    assert not any(word.endswith("dashboard.py") for word in commands)
    written = [path.read_bytes() for path in logs.rglob("*") if path.is_file()]
    assert written and not any(b"s3cret-word" in content for content in written)
    assert all(line.startswith(("Model:", "Columns:")) for line in err.splitlines())


def test_a_bad_address_is_refused_before_any_work(tmp_path):
    with pytest.raises(icl.DefinitionError, match="HOST:PORT"):
        icl.Index.build([], tmp_path / "index", ray="locl")
    assert not (tmp_path / "index").exists()
    with socket.socket() as unused, pytest.raises(icl.Error, match="No Ray cluster answers"):
        unused.bind(("127.0.0.1", 0))
        list(on_cluster(f"127.0.0.1:{unused.getsockname()[1]}", str, [1]))
