"""What one model on one server can do."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

# How a constraint is sent: as vLLM's structured_outputs, as llama.cpp's grammar, as a JSON Schema,
# or as a JSON Schema that must describe an object.
ConstraintStyle: TypeAlias = Literal["native", "grammar", "schema", "object", "none"]


@dataclass(frozen=True)
class Profile:
    """It starts from what the server states. Probes, and then real replies, correct it."""

    mode: Literal["chat", "completion"] = "chat"
    context: int | None = None
    # The most samples that one request gives. None if no limit has shown.
    max_samples: int | None = None
    # Fields that the server refused, and that are now left out or renamed.
    refused: frozenset[str] = frozenset()
    # Whether it takes a max_tokens that reaches past the context.
    clamps_max_tokens: bool = True

    # Whether the server shows the text that its chat template writes.
    renders: bool = False
    takes_system: bool = True
    continues: bool = False
    calls_tools: bool = False

    # Whether thinking can be turned on and off. None if the server does not show it.
    thinking_switch: bool | None = None
    # Whether samples begin with a thought, as this connection has set the switch.
    thinks: bool = False
    # Whether the chat template writes a thought's opening tag, so that the reply lacks it.
    opens_thought: bool = False
    # Whether we write that tag, for a model that is asked to think and might not.
    needs_thought_opened: bool = False

    # None until the first constrained request.
    constraints: ConstraintStyle | None = None
    # Whether a constraint would hold from the first token, and so leave no place for a thought.
    constrains_thought: bool = False

    # For a server that cannot count tokens: what estimates are multiplied by.
    token_scale: float = 1.0
    # The longest prompt, in estimated tokens, that it was seen to read whole.
    reads_whole: int = 0
    # The tokens that it reported for the greeting. One that always says so does not count at all.
    greeting_tokens: int = 0
