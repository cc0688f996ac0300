"""Opens the graphs suite, which is generated and cached in parts."""

from dataclasses import replace
from functools import partial

from opcheck.runner.cases.case import Case
from opcheck.runner.suites.generated import generated_suite
from opcheck.runner.suites.graphs.coverage import quick_places, with_every_start
from opcheck.runner.suites.graphs.plan import cases_of
from opcheck.runner.suites.graphs.recipes import parts
from opcheck.runner.suites.graphs.registry import Recipe
from opcheck.runner.suites.suite import Source, Suite, Wanted
from opcheck.runs.digests import digest_of
from opcheck.spec.plugin_loader import plugins_digest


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
    cases = [
        case for recipe in parts()[domain, name] for case in _marked(recipe, list(cases_of(recipe, seed)))
    ]
    return with_every_start(cases)


def _marked(recipe: Recipe, cases: list[Case]) -> list[Case]:
    quick = quick_places(recipe, cases)
    return [replace(case, quick=place in quick) for place, case in enumerate(cases)]


SOURCE = Source(_open, seeded=True)
