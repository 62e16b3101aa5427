from tests.fit.conftest import cache, result  # noqa: F401  (fixtures)
