"""vLLM's prefix-cache hits in a few-shot evaluation: python benchmarks/prefix_cache.py DATA URL

The server must be otherwise idle. The figures are its own counters.
"""

import os
import re
import secrets
import sys
from pathlib import Path

import httpx

import promptflow_icl as icl

QUESTIONS, SHOTS = 64, 16
# Words that the server has never seen make its cache start cold.
WORDING = icl.Template(instructions=f"Run {secrets.token_hex(4)}. Name the kind of the question.")


@icl.step(template=WORDING, max_tokens=8, stop="\n")
def kind(text: str) -> str:
    raise NotImplementedError


def metric(page: str, pattern: str) -> int:
    return int(sum(map(float, re.findall(rf"(?m)^vllm:{pattern}", page))))


def main(data: Path, url: str) -> None:
    train = icl.load_examples(data / "trec/train.csv", kind)
    test = icl.load_examples(data / "trec/test.csv", kind, limit=QUESTIONS)
    program = icl.few_shot(train, k=SHOTS)(kind)
    with httpx.Client(base_url=url, trust_env=False) as server, icl.using(url):
        turns = (program.prompt(**each.inputs).messages for each in test)
        prompts = [[{"role": t.role, "content": t.content} for t in own] for own in turns]
        tokens = [server.post("/tokenize", json={"messages": p}).json()["tokens"] for p in prompts]
        before = server.get("/metrics").text
        result = icl.evaluate(program, test)
        after = server.get("/metrics").text
    asked, hit = (
        metric(after, counter) - metric(before, counter)
        for counter in (rf"prefix_cache_{name}_total\S* (\S+)" for name in ("queries", "hits"))
    )
    if asked != result.usage.prompt_tokens:
        sys.exit(
            f"It counted {asked} tokens, and we sent {result.usage.prompt_tokens}. Is it idle?"
        )
    block = metric(after, r'cache_config_info.*[{,]block_size="(\d+)"')
    shared = next(at for at, own in enumerate(zip(*tokens, strict=False)) if len(set(own)) > 1)
    blocks, requests = shared // block, result.usage.requests
    print(
        f"{requests} requests share {shared} tokens, {blocks} whole blocks of {block}. "
        f"Of {asked:,} prompt tokens, {hit:,} were hits."
    )
    print(f"Hits / shared whole blocks: {hit / (blocks * block * requests):.2f}")


if __name__ == "__main__":
    data, url = [*sys.argv[1:], None, None][:2]
    if not (data and (url := url or os.environ.get("ICL_TEST_VLLM_URL"))):
        sys.exit(__doc__)
    main(Path(data), url)
