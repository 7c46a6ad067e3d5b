"""Retrieval baselines."""

from mmbench import RetrievalMethod


class ZeroShot(RetrievalMethod):
    """The cosine of the backbone's vectors, with no centring and no heads, which is what the base class scores.

    A clip is the normalised mean of its frames' unit vectors. Several modalities give their mean cosine.
    """
