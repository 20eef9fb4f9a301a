"""The encoders that are ours, by the name that a checkpoint stores."""

from h2ce.models.bert import Bert
from h2ce.models.encoder import Encoder
from h2ce.models.modernbert import ModernBert

FAMILIES: dict[str, type[Encoder]] = {"bert": Bert, "modernbert": ModernBert}
