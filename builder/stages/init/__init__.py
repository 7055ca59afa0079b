"""`init`: a starter spec, a spec translated from another file, and the CI workflows."""
