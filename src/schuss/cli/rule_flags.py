"""The flags for a rule, its settings and its rate, which ``minimize`` and ``fit`` share."""

from typing import Annotated, Any

from typer import Option

LearningRate = Annotated[str, Option(metavar="RATE", help="auto, or a number for exactly the textbook rule.")]
Momentum = Annotated[float | None, Option(help="A setting of momentum and nesterov.")]
Rho = Annotated[float | None, Option(help="A setting of adadelta and rmsprop.")]
Beta = Annotated[float | None, Option(help="A setting of adam, adamax and nadam.")]
Eps = Annotated[float | None, Option(help="A setting of the rules that divide by the gradient's size.")]


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def rules_from(texts: list[str], **settings: float | None) -> dict[str, Any]:
    """The rules by name, each with those of the settings that it has."""
    from schuss.errors import unknown
    from schuss.rules import RULES

    given = {setting: value for setting, value in settings.items() if value is not None}
    rules: dict[str, Any] = {}
    for word in ",".join(texts).lower().replace(" ", "").split(","):
        if word not in ("auto", "all", *RULES):
            raise unknown("--rule", word, ["auto", "all", *RULES])
        for name in RULES if word == "all" else [word]:
            kind = RULES.get(name)
            rules[name] = kind(**{key: given[key] for key in kind.fields if key in given}) if kind else name
    for setting in given:
        owners = [name for name, kind in RULES.items() if setting in kind.fields]
        if not rules.keys() & owners:
            raise ValueError(f"--{setting} needs --rule {' or '.join(owners)}, not {', '.join(rules)}.")
    return rules
