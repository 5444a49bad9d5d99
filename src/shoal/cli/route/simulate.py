"""shoal route simulate"""

import sys
from typing import Annotated

import typer

from shoal.cli import options
from shoal.cli.route.flags import InputFlags
from shoal.extras import require


def simulate(
    cases: Annotated[
        str,
        typer.Argument(
            metavar="CASES.csv",
            help="A header (name, then the zones), and a row for each Service with NODES ENDPOINTS in each zone, "
            "like: web,30 4,30 4,30 3. At most 4 MiB, 10,000 rows, 100 zones and 100,000 cells. - is standard input.",
        ),
    ],
    max_overload: Annotated[
        str, typer.Option(metavar="PERCENT", help="How far an endpoint's load may exceed an even share.")
    ] = "20",
    output: options.Output = options.Format.TEXT,
) -> None:
    """Compare no hints, PreferClose, Auto and Shoal on example Services. Needs no cluster."""
    require("routing")
    import json

    from shoal.routing.cases import read_cases
    from shoal.routing.cases_comparison import as_data, as_text, compare

    limit = InputFlags(max_overload).settings().limit
    comparisons = [compare(case, limit) for case in read_cases(cases)]
    if output is options.Format.JSON:
        print(json.dumps([as_data(each) for each in comparisons]))
    else:
        encoding = sys.stdout.encoding
        print(as_text(comparisons, limit).encode(encoding, "backslashreplace").decode(encoding))
