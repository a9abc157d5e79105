//! Live, exact memory and frame profiling.
