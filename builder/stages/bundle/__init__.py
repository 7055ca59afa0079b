"""One file with specs, their locks and every locked file, for a site with no network."""

from builder.stages.bundle.format import BundleReport
from builder.stages.bundle.reading import import_bundle
from builder.stages.bundle.writing import export_bundle

__all__ = ["BundleReport", "export_bundle", "import_bundle"]
