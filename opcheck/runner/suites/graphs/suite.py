"""Opens the graphs suite, which is generated and cached in parts."""

from functools import partial

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.generated import generated_suite
from opcheck.runner.suites.graphs.plan import cases_of
from opcheck.runner.suites.graphs.recipes import parts
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.quick import with_quick
from opcheck.runner.suites.suite import Source, Suite, Wanted
from opcheck.runs.digests import digest_of
from opcheck.spec.plugin_loader import plugins_digest

_ONE_QUICK_IN = 7


def _open(wanted: Wanted) -> Suite:
    # An edited plugin costs none of ONNX's own cases.
    builds = {
        f"{name}-{digest_of(domain, domain and plugins_digest())}": partial(
            generate, domain, name, wanted.seed
        )
        for domain, name in parts()
    }
    return generated_suite(wanted, builds, "kinds of graph")


def generate(domain: str, name: str, seed: int) -> list[Case]:
    return [
        case for recipe in parts()[domain, name] for case in _marked(recipe, list(cases_of(recipe, seed)))
    ]


def _marked(recipe: Recipe, cases: list[Case]) -> list[Case]:
    """A recipe has many graphs where optimisers have rules, so the quick ones are a share of each."""
    usual = f"_{recipe.dtypes[0]}_opset"
    covers = [
        dict.fromkeys(case.choices, 2 * (case.standing == "self-only") + (usual not in case.name))
        for case in cases
    ]
    # Every operator is in a chain that ends in Transpose.
    least = recipe.family != "chain" or recipe.facts[1] == "consumer=Transpose"
    return with_quick(cases, covers, max(len(cases) // _ONE_QUICK_IN, least))


SOURCE = Source(_open, seeded=True)
