"""Turns language-model logits into tokens. See sample-python(3).

sampler = Sampler(vocab_size, seed=5, top_p=0.95, min_p=0.05, temp=0.8)
token = sampler.sample(row)
"""

from ._core import version as _version
from ._generate import LogitsProcessor, for_generate
from ._load import Dump, load
from ._record import Recording, record
from ._sampler import Sampler, sample_batch

__all__ = [
    "Dump",
    "LogitsProcessor",
    "Recording",
    "Sampler",
    "for_generate",
    "load",
    "record",
    "sample_batch",
]
__version__ = _version()
