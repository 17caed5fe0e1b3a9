"""The service on two ranks, as a user's own torchrun starts it. Rank 0 prints what came of it, as JSON."""

import json
import os
import sys
from pathlib import Path

from tests.support.checkpoints import load, relative_error, request_of
from tests.support.service import applied, errors_of


def main():
    (wan, ltx), rank, errors, refusals = map(Path, sys.argv[1:]), int(os.environ["RANK"]), {}, []
    for folder, preset, settings in (
        (wan, "wan_cfg2", {}),
        (wan, "wan_ulysses2", {}),
        (ltx, None, {"guidance": "parallel"}),
        (ltx, "ltx_fast", {"compile_mode": "none", "ring_degree": 2}),
    ):
        pipeline = applied(folder, preset, **settings)
        errors |= {f"{folder.name} {preset}: {name}": error for name, error in errors_of(pipeline, folder).items()}
    from_picture = [request_of(one, ltx, image=str(ltx / "picture.png")) for one in (pipeline, load(ltx))]
    errors["ltx from a picture"] = relative_error(*from_picture)
    for changes in ({"seed": rank}, {"prompt": ["a fox", "a hen"][rank]}):
        try:
            request_of(pipeline, ltx, **changes)
        except ValueError as error:
            refusals.append(str(error))
    if rank == 0:
        print(json.dumps({"errors": errors, "refusals": refusals}))


if __name__ == "__main__":
    main()
