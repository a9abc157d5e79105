//! Blanks what is plainly a secret in a command line, before it is stored or shown.

use std::ops::Range;

/// Stands in for a secret.
pub const BLANK: &str = "***";

/// A name that ends in one of these, whatever its case and punctuation, is a secret's.
const ENDINGS: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "requirepass",
    "masterauth",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accountkey",
    "authorization",
];

/// These count only as a whole word: `--db-pass` is a secret and `--bypass` is not.
const LAST_WORDS: [&str; 2] = ["pass", "pwd"];

/// Covers `--password=x`, `--token x`, `API_KEY=x` and a URL's password, also inside an argument, as in a shell's
/// script, a connection string, a header or JSON. Blanking twice changes nothing more.
pub fn blank(command: &mut [String]) {
    let mut is_awaited = false;
    for argument in command {
        if std::mem::take(&mut is_awaited) && !is_option(argument) {
            *argument = BLANK.into();
            continue;
        }
        is_awaited = awaits_secret(argument);
        *argument = match argument.split_once('=') {
            // Here the shell has said where the value ends, so it may hold anything.
            Some((name, value)) if names_secret(name) && !value.is_empty() => {
                format!("{name}={BLANK}")
            }
            _ => blank_each(&blank_each(argument, url_password), named_value),
        };
    }
}

fn is_name_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.')
}

fn names_secret(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let words: Vec<_> = lower.split(['-', '_', '.']).collect();
    let joined = words.concat();
    name.chars().all(is_name_letter)
        && name != "PWD"
        && (ENDINGS.iter().any(|ending| joined.ends_with(ending))
            || words.last().is_some_and(|word| LAST_WORDS.contains(word)))
}

/// Whether this is an option whose value, in the next word, is a secret.
fn awaits_secret(word: &str) -> bool {
    let is_switch = ["--no-", "--ask-"].iter().any(|s| word.starts_with(s));
    word.starts_with('-') && !is_switch && names_secret(word)
}

/// A secret may itself start with one dash.
fn is_option(word: &str) -> bool {
    word.starts_with("--") || word.starts_with('-') && word.len() <= 2
}

fn blank_each(mut text: &str, first_secret: fn(&str) -> Option<Range<usize>>) -> String {
    let mut blanked = String::new();
    while let Some(secret) = first_secret(text) {
        blanked.extend([&text[..secret.start], BLANK]);
        text = &text[secret.end..];
    }
    blanked + text
}

fn url_password(text: &str) -> Option<Range<usize>> {
    let mut start = 0;
    text.split_inclusive("://").find_map(|piece| {
        let at = start;
        start += piece.len();
        let url = piece.split(char::is_whitespace).next().filter(|_| at > 0)?;
        let authority = url.split(['/', '?', '#']).next()?;
        let colon = authority.find(':')?;
        let has_port = (authority.rsplit(':').next()?.bytes()).all(|byte| byte.is_ascii_digit());
        // People forget to escape a slash in a password.
        let end = (authority.rfind('@')).or_else(|| url.rfind('@').filter(|_| !has_port))?;
        (colon + 1 < end).then(|| at + colon + 1..at + end)
    })
}

fn named_value(text: &str) -> Option<Range<usize>> {
    let mut end = 0;
    text.split(|letter| !is_name_letter(letter))
        .find_map(|name| {
            let after = &text[end + name.len()..];
            end += name.len() + after.chars().next().map_or(0, char::len_utf8);
            if !names_secret(name) {
                return None;
            }
            let (value, ends) = value_after(name, after)?;
            let (value, ends) = match value.split_at_checked(1) {
                Some((quote @ ("\"" | "'"), quoted)) => (quoted, quote),
                _ => (value, ends),
            };
            let mut is_escaped = false;
            let length = value.find(|letter| {
                let was_escaped = is_escaped;
                is_escaped = !was_escaped && letter == '\\';
                !was_escaped && ends.contains(letter)
            });
            let (start, length) = (text.len() - value.len(), length.unwrap_or(value.len()));
            (length > 0).then(|| start..start + length)
        })
}

/// The text from the start of a name's value, and the letters that would end that value.
fn value_after<'a>(name: &str, after: &'a str) -> Option<(&'a str, &'a str)> {
    const WORD_ENDS: &str = " \t\n;&";
    if let Some(value) = after.strip_prefix('=') {
        Some((value, WORD_ENDS))
    } else if let Some(value) = after.strip_prefix("\":") {
        Some((value.trim_start(), ",}"))
    } else if let Some(value) = after.strip_prefix(": ") {
        Some((value, "\"'\n"))
    } else {
        let value = after.strip_prefix([' ', '\t'])?.trim_start();
        let word = value.split(char::is_whitespace).next()?;
        (awaits_secret(name) && !is_option(word)).then_some((value, WORD_ENDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Arguments are separated by `|`.
    fn blanked(line: &str) -> String {
        let mut command: Vec<_> = line.split('|').map(String::from).collect();
        blank(&mut command);
        command.join("|")
    }

    #[test]
    fn secrets_go_and_the_rest_stays() {
        // What is between « and » must go.
        for line in [
            "app|--password=«a b;c»|--level=3",
            "app|--token|«-x9f»|file|--db-pass|«é»",
            "env|AWS_SECRET_ACCESS_KEY=«k»|MYSQL_PWD=«p»|java|-Dssl.keyStorePassword=«p»",
            "redis-server|--requirepass|«p»|--port|0",
            "app|--db=postgres://me:«p@ss»@db:5432/x|redis://:«a/b»@cache",
            "app|http://a:«1»@x,http://b:«2»@y|https://x/?api_key=«k»&page=2",
            "sh|-c|env TOKEN=«t» app --password '«a b»' --secret «s»; echo é",
            "app|host=db password=«p» user=me|Server=db;Pwd=«p»;Uid=me",
            "curl|-H|Authorization: «Bearer t»|-d|{\"password\": \"«a\\\"b»\",\"n\":1}",
            "app|--password-file|f|--max-tokens=5|--bypass|x|--no-password|db|PWD=/home|token|x",
            "psql|--password|-h|db|--token|--verbose|--secret=",
            "app|http://host:80/a@b|ssh://git@host:22/x|http://[::1]:80/@|a:b@c|://|",
        ] {
            let pieces = line.split(['«', '»']).enumerate();
            let expected: String = pieces
                .map(|(index, piece)| if index % 2 == 0 { piece } else { "***" })
                .collect();
            assert_eq!(blanked(&line.replace(['«', '»'], "")), expected);
            assert_eq!(blanked(&expected), expected);
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces = [
            "--token", "=", "://", ":", "@", "é", "\"", " ", "|", "\\", "/", "\u{2003}",
        ];
        for number in 0..pieces.len().pow(4) {
            let piece = |place| pieces[number / pieces.len().pow(place) % pieces.len()];
            blanked(&(0..4).map(piece).collect::<String>());
        }
    }
}
