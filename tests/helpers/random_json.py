import json


def generate_json(rng):
    """Return a random JSON object as text. Its strings contain JSON syntax and the name Marta."""

    def generate_value(depth):
        words = ["Marta", " ", '"', "\\", "\n", "{", "]", ":", "é", "-1"]
        text = "".join(rng.choices(words, k=rng.randrange(4)))
        if depth and rng.random() < 0.7:
            items = [generate_value(depth - 1) for _ in range(rng.randrange(4))]
            return rng.choice([items, {f"{index}{text}": item for index, item in enumerate(items)}])
        return rng.choice([text, text, 1.5e-9, -7, None, True, -float("inf")])

    return json.dumps({"a": generate_value(3)}, indent=rng.choice([None, 1]), ensure_ascii=False)
