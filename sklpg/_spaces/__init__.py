"""All handling of Gymnasium spaces: native values on one side, flat arrays on the other."""

from .actions import Actions
from .leaves import Layout, in_order_of, same_space
from .masks import (
    RULED_OUT,
    holds_masks,
    masked,
    masks_in,
    parse_masks,
    takes_masks,
    usable_masks,
)
from .observations import Observations
