//! What a user's shell gets.

use heapline_tests::process::{heapline, output_of};
use std::process::Command;

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = output_of(heapline().args(["completions", "bash"]));
    let complete = |words: &str| {
        let ask = format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let answer =
            r#"_heapline heapline "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        output_of(
            Command::new("bash")
                .arg("-c")
                .arg([&script, &ask, answer].join("\n")),
        )
    };
    assert_eq!(complete("heapline rec"), "record\n");
    assert_eq!(complete("heapline check --max-p"), "--max-peak\n");
}
