"""Rechecks certificates against the data. It imports no solver and none of the search."""

from gelcvx.checker.document import SavedCertificate, Verdict, load_certificate, verify_file

__all__ = ["SavedCertificate", "Verdict", "load_certificate", "verify_file"]
