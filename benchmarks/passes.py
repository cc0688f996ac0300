"""Counts the optimiser passes of onnxruntime that the graphs suite exposes.

    python benchmarks/passes.py [--python PATH] [--run FILE]

A pass is exposed when a case goes wrong with it, and is right with only that pass in `disabled_optimizers`.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from opcheck.records import Result, read_run
from opcheck.runner.cases.case import Case
from opcheck.runner.execution.executor import Executor
from opcheck.runner.suites import open_suite
from opcheck.runner.suites.suite import Suite
from opcheck.statuses import BUGS
from opcheck.support.kit import BackendOptions
from opcheck.support.text import words

BACKEND = "onnxruntime"
_GROUP = 8
# Those of the CPU provider, from 1.20 on. A version ignores the names that it does not have.
PASSES = words(
    "AttentionFusion BiasGeluFusion BiasSkipLayerNormFusion CastChainElimination CastElimination "
    "ClipQuantRewrite CommonSubexpressionElimination ConstantFolding ConstantSharing ConvActivationFusion "
    "ConvAddActivationFusion ConvAddFusion ConvBNFusion ConvMulFusion DQMatMulNBitsFusion DivMulFusion "
    "DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EliminateDropout EliminateIdentity EliminateSlice "
    "EmbedLayerNormFusion ExpandElimination FastGeluFusion FuseFp16InitializerToFp32NodeTransformer "
    "FuseReluClip GatherSliceToSplitFusion GatherToSliceFusion GeluFusion GeluFusionL1 GeluFusionL2 "
    "GemmActivationFusion GemmSumFusion GemmTransposeFusion LabelEncoderFusion LayerNormFusion "
    "LayerNormFusionL1 LayerNormFusionL2 MatMulActivationFusion MatMulAddFusion MatMulIntegerToFloatFusion "
    "MatMulNBitsFusion MatMulScaleFusion MatMul_BatchNormalization_Fusion MatmulTransposeFusion "
    "NchwcTransformer NhwcTransformer NoopElimination NotWhereFusion Pad_Fusion PreShapeNodeElimination "
    "QDQFinalCleanupTransformer QDQPropagationTransformer QDQS8ToU8Transformer QDQSelectorActionTransformer "
    "QuickGeluFusion ReluQuantRewrite ReshapeFusion SimplifiedLayerNormFusion SkipLayerNormFusion "
    "SliceConcatToSpaceToDepthFusion SwiGluFusion TransposeOptimizer UnsqueezeElimination "
    "WeightBiasQuantization WhereDummyDq"
)


def run_suite(suite: Suite, python: str | None) -> Iterator[Result]:
    with (
        Executor(options=BackendOptions(threads=1, python=python)) as executor,
        executor.spread(suite.index, suite.load, [BACKEND], jobs=os.cpu_count() or 1) as (_, batches),
    ):
        for batch in batches:
            yield from batch


def passing(cases: Iterable[Case], python: str | None, **settings: object) -> list[Case]:
    with Executor(options=BackendOptions(threads=1, settings=settings, python=python)) as executor:
        return [case for case in cases if executor.observe(case, BACKEND).result.status == "pass"]


def exposing(cases: list[Case], python: str | None) -> Iterator[tuple[str, set[str]]]:
    """Each exposed pass, with its cases. Disabling passes in groups first saves most of the runs."""
    names = sorted(PASSES)
    for start in range(0, len(names), _GROUP):
        group = names[start : start + _GROUP]
        suspects = passing(cases, python, disabled_optimizers=group)
        for name in group:
            if healed := passing(suspects, python, disabled_optimizers=[name]):
                yield name, {case.name for case in healed}


@click.command(help=__doc__)
@click.option("--python", help="An interpreter that has another version of onnxruntime.")
@click.option("--run", type=Path, help="A run of the suite on that version, to save running it again.")
def main(python: str | None, run: Path | None) -> None:
    suite = open_suite("graphs", jobs=os.cpu_count() or 1)
    results = read_run(run).results if run else run_suite(suite, python)
    wrong = [suite.load(result.case) for result in results if result.status in BUGS]
    rewritten = passing(wrong, python, opt_level="none")
    exposed = dict(exposing(rewritten, python))
    # Two passes may both be needed for one fault, as when one only clears the way for the other.
    alone = 0
    for name, cases in exposed.items():
        own = cases.difference(*(others for other, others in exposed.items() if other != name))
        alone += bool(own)
        print(f"{name:40}{len(cases):4}{len(own):4}  {min(own or cases, key=len)}")
    print(f"{len(wrong)} cases go wrong, and {len(rewritten)} of them are right without the optimiser.")
    print(f"{len(exposed)} passes are exposed, {alone} of them by a case that no other pass puts right.")
    quick = {case.name for case in wrong if case.quick}
    print(f"--quick exposes {sum(not quick.isdisjoint(cases) for cases in exposed.values())} of them.")


if __name__ == "__main__":
    main()
