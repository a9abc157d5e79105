//! Makes other recordings of a run: saved as one file, clipped to a range, or thinned to save room.

mod clip;
mod save;
mod thin;
