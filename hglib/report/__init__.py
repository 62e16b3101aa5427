"""Results as tables, figures and a page, in one style. Nothing is fitted or resampled here."""
