"""The baselines that every method should be held against."""

from collections.abc import Iterable

from mmbench import MethodSpec, hookimpl


@hookimpl
def mmbench_methods() -> Iterable[MethodSpec]:
    yield MethodSpec(
        name="zero-shot",
        family="retrieval",
        target="mmbench_baselines.retrieval:ZeroShot",
        description="The backbone's own cosine, untouched",
    )
