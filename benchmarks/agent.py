"""How often `react` answers questions that need one to three tool calls.

python benchmarks/agent.py SPEC [--limit N] [--out FOLDER]

The shop, its tools and the questions are model-written. No answer can be known without a tool.
"""

import argparse
import re
from typing import Literal

import rich

import promptflow_icl as icl

ORDERS = {
    1041: {"customer": "Okafor", "product": "kettle", "quantity": 3, "status": "shipped"},
    1042: {"customer": "Lindqvist", "product": "lamp", "quantity": 7, "status": "delayed"},
    1043: {"customer": "Tanaka", "product": "chair", "quantity": 12, "status": "cancelled"},
    1044: {"customer": "Moreau", "product": "desk", "quantity": 2, "status": "packing"},
}
PRODUCTS = {
    "kettle": {"price": 34, "in_stock": 118, "supplier": "Brenna"},
    "lamp": {"price": 57, "in_stock": 26, "supplier": "Lumo"},
    "chair": {"price": 89, "in_stock": 41, "supplier": "Sedia"},
    "desk": {"price": 245, "in_stock": 9, "supplier": "Tavolo"},
}
CITIES = {"Brenna": "Bergen", "Lumo": "Tampere", "Sedia": "Udine", "Tavolo": "Porto"}
QUESTIONS = {
    "What is the status of order 1042?": "delayed",
    "Who placed order 1043?": "Tanaka",
    "What does a desk cost?": "245",
    "How many kettles are in stock?": "118",
    "Who supplies the lamp?": "Lumo",
    "In which city is the supplier Sedia?": "Udine",
    "What is 387 times 46?": "17802",
    "Which product was bought in order 1041?": "kettle",
    "What is the unit price of the product in order 1042?": "57",
    "How many of the product in order 1044 are in stock?": "9",
    "In which city is the supplier of the kettle?": "Bergen",
    "Who supplies the product in order 1043?": "Sedia",
    "What do 13 chairs cost?": "1157",
    "What is the value of all the lamps in stock?": "1482",
    "Who are the customers of orders 1041 and 1044?": "Okafor Moreau",
    "What are the prices of the kettle and of the chair?": "34 89",
    "What is the total price of order 1041?": "102",
    "What is the total price of order 1043?": "1068",
    "In which city is the supplier of the product in order 1044?": "Porto",
    "In which city is the supplier of the product in order 1042?": "Tampere",
}


def get_order(order_id: int) -> object:
    """An order's customer, product, quantity and status."""
    return ORDERS[order_id]


def get_product(name: Literal["kettle", "lamp", "chair", "desk"]) -> object:
    """A product's unit price, stock and supplier."""
    return PRODUCTS[name]


def supplier_city(supplier: str) -> str:
    """The city of a supplier, by the supplier's name."""
    return CITIES.get(supplier, "There is no such supplier. get_product names a product's.")


def multiply(a: int, b: int) -> int:
    """The product of two numbers."""
    return a * b


@icl.react([get_order, get_product, supplier_city, multiply], max_turns=5)
@icl.step
def shop(question: str) -> str:
    """Answer the question about the shop in a few words."""
    raise NotImplementedError


def holds_answer(prediction: str, expected: str) -> bool:
    words = re.findall(r"\w+", prediction.replace(",", "").lower())
    return set(expected.lower().split()) <= {*words, *(word.removesuffix("s") for word in words)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lm")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--out")
    flags = parser.parse_args()
    examples = [icl.Example({"question": q}, answer) for q, answer in QUESTIONS.items()]
    with icl.using(icl.connect(flags.lm, timeout=1800)):
        result = icl.evaluate(
            shop, examples[: flags.limit], holds_answer, out=flags.out, concurrency=2
        )
    rich.print(result)


if __name__ == "__main__":
    main()
