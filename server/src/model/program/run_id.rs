//! The ids of runs.

/// For a run that no program has named.
pub fn new_run_id() -> Vec<u8> {
    let mut id = vec![0; 16];
    getrandom::fill(&mut id).expect("the system gives random numbers");
    id
}
