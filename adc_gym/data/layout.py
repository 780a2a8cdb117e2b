"""What the columns of a model's input hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """The parts of an encoder's flat vector, in their order. All are 0 for pixels, which are not flat.

    Attributes:
        num_table: Standardised numbers, missing-value flags and one-hot categories.
        num_embedding: Columns of embeddings and a backbone's features, with a mean square of 1.
        num_tokens: Hashed ids below `NUM_BUCKETS`, padded with 0.
    """

    num_table: int = 0
    num_embedding: int = 0
    num_tokens: int = 0
