"""Finds a model in a server's list, and which kind of server that is."""

from promptflow_icl.errors import LMUnavailable
from promptflow_icl.lm.endpoint import Endpoint
from promptflow_icl.lm.ollama import Ollama
from promptflow_icl.lm.providers import Json, LlamaCpp, ServedModel, Vllm, listed
from promptflow_icl.lm.responses import Rejected


async def find_model(endpoint: Endpoint, name: str | None) -> ServedModel:
    """The model of that name, or the only one. It costs the model no work."""
    api_path, cards = await _list_models(endpoint, required=name is None)
    if name is None:
        # vLLM lists one model once for each name that it was given.
        if len({str(card.get("root") or own) for own, card in cards.items()}) != 1:
            raise LMUnavailable(
                f"{endpoint.url} serves {listed(endpoint, cards)}. "
                f"Choose one with {endpoint.url}#MODEL or model=."
            )
        name = endpoint.address.redact(next(iter(cards)))

    owners = {str(card.get("owned_by", "vllm")) for card in cards.values()}
    model: ServedModel
    if owners == {"llamacpp"}:
        model = LlamaCpp(endpoint, api_path, name, cards)
    elif owners == {"vllm"} and any(card.get("max_model_len") for card in cards.values()):
        model = Vllm(endpoint, api_path, name, cards)
    elif digests := await _ollama_digests(endpoint, cards):
        model = Ollama(endpoint, api_path, name, cards)
        model.take_digests(digests)
    else:
        model = ServedModel(endpoint, api_path, name, cards)
    await model.read_details()
    return model


async def _list_models(endpoint: Endpoint, required: bool) -> tuple[str, dict[str, Json]]:
    """The path of the OpenAI routes, and each model's card by its name."""
    refusals = []
    for api_path in endpoint.address.api_paths:
        try:
            cards = (await endpoint.json(f"{api_path}/models")).get("data")
        except Rejected as error:
            refusals.append(error)
        else:
            return api_path, {str(card["id"]): card for card in _having("id", cards)}
    if required:
        raise LMUnavailable(f"{refusals[0]} Check the address, or name a model: URL#MODEL.")
    return endpoint.address.api_paths[0], {}


async def _ollama_digests(endpoint: Endpoint, cards: dict[str, Json]) -> dict[str, str]:
    # Ollama lists every model as name:tag. Other hosts are spared the request.
    if not cards or not all(":" in name for name in cards):
        return {}
    models = (await endpoint.optional("/api/tags")).get("models")
    return {str(model.get("name")): str(model["digest"]) for model in _having("digest", models)}


def _having(key: str, rows: object) -> list[Json]:
    rows = rows if isinstance(rows, list) else []
    return [row for row in rows if isinstance(row, dict) and key in row]
