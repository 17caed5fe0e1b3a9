import os

if "RANK" in os.environ:
    from tests.support.weighed_ranks.scales import weigh_this_rank

    weigh_this_rank()
