"""The data files, as scripts rather than JSON, since a page opened from a file may not fetch."""

from collections.abc import Iterator
from typing import Any

import msgspec

from opcheck.report.site.data.catalogue import Catalogue
from opcheck.report.site.data.failures import failures_data
from opcheck.report.site.data.grids import cells_data, graphs_data, shared_data
from opcheck.report.site.data.index import index_data
from opcheck.report.site.data.operators import operator_data


def data_files(catalogue: Catalogue) -> dict[str, str]:
    return {
        f"data/{name}.js": f'opcheck.data["{name}"] = {msgspec.json.encode(value).decode()};\n'
        for name, value in _contents(catalogue)
    }


def _contents(catalogue: Catalogue) -> Iterator[tuple[str, Any]]:
    has_graphs = False
    for number, backend in enumerate(catalogue.backends):
        graphs = graphs_data(catalogue, backend)
        has_graphs |= bool(graphs)
        yield f"graphs-{number}", graphs
        yield f"cells-{number}", cells_data(catalogue, backend)
        yield f"failures-{number}", failures_data(catalogue, backend)
    for number, comparison in enumerate(catalogue.comparisons):
        yield f"shared-{number}", shared_data(catalogue, comparison)
    for number, data in operator_data(catalogue):
        yield f"op-{number}", data
    yield "index", index_data(catalogue, has_graphs)
