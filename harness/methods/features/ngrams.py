"""TF-IDF of words, pairs of words and the character n-grams of words, in any script."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.data.words import split_words

Hashes = NDArray[np.uint64]
Sparse = Any  # A scipy.sparse.csr_array of float32

_NGRAM_LENGTHS = (3, 5)
_NGRAM_WEIGHT = 0.5  # A word's n-grams would otherwise drown out the word itself.
_MAX_WORD_CHARACTERS = 30
_MIN_TEXTS = 2  # A term in fewer texts than this cannot generalise.
_MAX_TERMS = 300_000
_MIX = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it makes a pair's hash depend on its order.


class Counts(NamedTuple):
    """How often each term occurs in each text. Terms are known only by their hashes."""

    matrix: Sparse
    hashes: Hashes


class TermCounts(NamedTuple):
    words: Counts
    pairs: Counts
    ngrams: Counts  # Its rows are the distinct words, and not the texts.


def count_terms(texts: pd.Series) -> TermCounts:
    """Only the distinct words go through scikit-learn's slow loop in Python."""
    text_ids, word_ids, words = split_words(texts)
    word_hashes = pd.util.hash_array(words.to_numpy(object), categorize=False)

    in_one_text = text_ids[1:] == text_ids[:-1]
    pair_hashes = word_hashes[word_ids[:-1][in_one_text]] * _MIX
    pair_hashes += word_hashes[word_ids[1:][in_one_text]]
    # A text's length counts as one more term, since TF-IDF hides it.
    length_classes = np.log2(texts.str.len().to_numpy(np.float64) + 1).astype(np.uint64)
    pair_ids, distinct_pairs = pd.factorize(np.concatenate([pair_hashes, length_classes]))
    pair_text_ids = np.concatenate(
        [text_ids[1:][in_one_text], np.arange(len(texts), dtype=np.int32)]
    )
    return TermCounts(
        _counts(text_ids, word_ids, len(texts), word_hashes),
        _counts(pair_text_ids, pair_ids, len(texts), distinct_pairs),
        _count_ngrams(words),
    )


def _counts(rows: NDArray[Any], columns: NDArray[Any], row_count: int, hashes: Hashes) -> Counts:
    from scipy.sparse import csr_array

    ones = np.ones(len(rows), np.float32)
    return Counts(csr_array((ones, (rows, columns)), (row_count, len(hashes))), hashes)


def _count_ngrams(words: pd.Series) -> Counts:
    from sklearn.feature_extraction.text import HashingVectorizer

    # All digits look alike here, or serial numbers would give away a file that is sorted by label.
    shapes = words.str.slice(stop=_MAX_WORD_CHARACTERS).str.replace(r"\d", "0", regex=True)
    shape_ids, distinct_shapes = pd.factorize(shapes)
    vectorizer = HashingVectorizer(
        analyzer="char_wb", ngram_range=_NGRAM_LENGTHS, n_features=2**30, norm=None, binary=True
    )
    found = vectorizer.transform([*distinct_shapes, ""])[shape_ids].tocoo()
    ngram_ids, hashes = pd.factorize(found.col)
    return _counts(found.row, ngram_ids, len(words), hashes.astype(np.uint64))


class Vocabulary(NamedTuple):
    """The terms that recur in the training texts, sorted by hash."""

    hashes: Hashes
    idf: NDArray[np.float32]

    @classmethod
    def of(cls, counts: Counts) -> Vocabulary:
        frequencies = np.bincount(counts.matrix.indices, minlength=len(counts.hashes))
        kept = np.flatnonzero(frequencies >= _MIN_TEXTS)
        kept = kept[np.lexsort((counts.hashes[kept], -frequencies[kept]))[:_MAX_TERMS]]
        kept = kept[np.argsort(counts.hashes[kept])]
        idf = 1 + np.log((1 + counts.matrix.shape[0]) / (1 + frequencies[kept]))
        return cls(counts.hashes[kept], idf.astype(np.float32))

    def weigh(self, counts: Counts, unknown_idf: float = 0) -> tuple[Sparse, Sparse]:
        """Return TF-IDF rows of unit length, and the matrix that maps their terms to its own."""
        from scipy.sparse import csr_array
        from sklearn.preprocessing import normalize

        positions = pd.Index(self.hashes).get_indexer(pd.Index(counts.hashes))
        matrix = counts.matrix.copy()
        idf = np.append(self.idf, np.float32(unknown_idf))[positions]
        matrix.data = (1 + np.log(matrix.data)) * idf[matrix.indices]
        matrix.eliminate_zeros()
        known = np.flatnonzero(positions >= 0)
        ones = np.ones(len(known), np.float32)
        mapping = csr_array((ones, (known, positions[known])), (len(positions), len(self.hashes)))
        return normalize(matrix, copy=False) if matrix.nnz else matrix, mapping


class TextMatrix(NamedTuple):
    """The features of some texts, as the product of two sparse matrices.

    Multiplied out, the n-grams would take ten times the memory and the time of the words.
    """

    terms: Sparse  # Texts by their distinct words and pairs
    features: Sparse  # Those terms by the vocabulary

    def times(self, weights: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.terms @ (self.features @ weights))


class Vectorizer(NamedTuple):
    words: Vocabulary
    pairs: Vocabulary
    ngrams: Vocabulary

    @classmethod
    def of(cls, counts: TermCounts) -> Vectorizer:
        return cls(*map(Vocabulary.of, counts))

    def __call__(self, counts: TermCounts) -> TextMatrix:
        from scipy.sparse import block_array, hstack

        # An unknown word is as telling as the rarest known one, through its n-grams.
        words, word_mapping = self.words.weigh(counts.words, float(self.words.idf.max(initial=1)))
        pairs, pair_mapping = self.pairs.weigh(counts.pairs)
        ngrams, ngram_mapping = self.ngrams.weigh(counts.ngrams)
        # Most pairs are unknown. Without their empty columns, a product fits in the CPU's cache.
        known_pairs = np.flatnonzero(np.diff(pair_mapping.indptr))
        pairs = pairs[:, known_pairs]
        blocks = [
            [word_mapping, _NGRAM_WEIGHT * ngrams @ ngram_mapping, None],
            [None, None, pair_mapping[known_pairs]],
        ]
        return TextMatrix(hstack([words, pairs], "csr"), block_array(blocks, format="csr"))
