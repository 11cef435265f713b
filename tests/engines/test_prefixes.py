import torch

from promptflow_icl.engines.prefixes import BLOCK, PrefixCache


def add(cache, tokens):
    cache.find(tokens)
    cache.add(tokens, [torch.tensor(tokens, dtype=torch.float32).view(1, 1, -1, 1)])


def known(cache, tokens):
    return [int(token) for state in cache.find(tokens) for token in state.flatten()]


def test_a_block_is_found_only_after_the_same_beginning():
    cache = PrefixCache(10_000)
    add(cache, [1] * BLOCK + [2] * BLOCK + [3])
    assert known(cache, [1] * BLOCK + [2] * BLOCK + [4]) == [1] * BLOCK + [2] * BLOCK
    assert known(cache, [2] * BLOCK * 2) == []


def test_the_prefixes_of_two_steps_outlast_many_long_passages():
    cache = PrefixCache(max_bytes=10 * BLOCK * 4)
    first, second = [1] * 2 * BLOCK, [2] * 2 * BLOCK
    for number in range(10, 40):
        add(cache, (first if number < 12 else second) + [number] * 5 * BLOCK)
        assert len(cache._fresh) + len(cache._proven) <= 10
    assert (known(cache, first), known(cache, second)) == (first, second)


def test_a_prompt_larger_than_the_cache_keeps_its_beginning():
    cache = PrefixCache(max_bytes=2 * BLOCK * 4)
    add(cache, list(range(100)))
    assert known(cache, list(range(100))) == list(range(2 * BLOCK))
