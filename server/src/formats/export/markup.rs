//! Users' text in HTML and XML.

/// Safe between tags and in quotes. What XML cannot hold, even as a reference, becomes a space.
pub(super) fn escaped(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '&' | '<' | '>' | '"' | '\'' => output += &format!("&#{};", u32::from(letter)),
            '\u{fffe}' | '\u{ffff}' => output.push(' '),
            _ if letter.is_control() => output.push(' '),
            _ => output.push(letter),
        }
    }
    output
}

/// At most this many letters, the last of which is an ellipsis if any are missing.
pub(super) fn abridged(text: &str, letters: usize) -> String {
    match text.chars().nth(letters) {
        None => text.to_owned(),
        Some(_) => (text.chars().take(letters.saturating_sub(1)))
            .chain(['…'])
            .collect(),
    }
}
