"""Principal components and whitening against exact ones."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import hglib as hg
from hglib.config.protocol import AnalysisConfig
from hglib.fit.feature_maps import FeatureMap
from hglib.fit.projections import compute_components, compute_excess_loadings


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(200, 5)) * [9, 6, 4, 2, 1]
    return scale(latent @ rng.normal(size=(5, 150)) + 0.1 * rng.normal(size=(200, 150)))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_components_match_scikit_learns(values, convert):
    actual = compute_components(hg.Dense(convert(3 * values + 1)), 4, AnalysisConfig()).scores
    expected = scale(PCA(4, svd_solver="full").fit_transform(values))
    np.testing.assert_allclose(np.abs(actual.T @ expected) / 200, np.eye(4), atol=1e-3)


def test_whitening_levels_only_the_leading_components(values):
    block, config = hg.Dense(values), AnalysisConfig()
    components = compute_components(block, 4, config)
    loadings = compute_excess_loadings(block, components, config)
    whitened = FeatureMap("whitened", components.projection, loadings).apply(values, values)
    expected = PCA(6, svd_solver="full").fit(values).singular_values_
    actual = PCA(6, svd_solver="full").fit(whitened).singular_values_
    np.testing.assert_allclose(actual, expected.clip(max=expected[3]), rtol=1e-2)
