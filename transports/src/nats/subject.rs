//! The rules for subjects. The server checks few of them: it would read `a b` as a subject and a reply address.

use shardbridge_core::ports::places::Pattern;

/// The server hangs up on a line over 4 KiB, which also holds the reply address and two sizes.
const BYTES_MAX: usize = 3900;

/// Checks what is subscribed to. An error gives the cause and the fix.
pub fn check_filter(filter: &str) -> Result<(), String> {
    let is_bad = |letter: char| letter.is_whitespace() || letter.is_control();
    let problem = if filter.len() > BYTES_MAX {
        "is at most 3,900 bytes long; shorten it"
    } else if filter.contains(is_bad) {
        "holds no space or control character; remove it"
    } else if filter.split('.').any(str::is_empty) {
        "is not empty and has no empty level; write it like `orders.eu`"
    } else if filter.rsplit('.').skip(1).any(|level| level == ">") {
        "has `>` only as its last level; use `*` for one level"
    } else {
        return Ok(());
    };
    Err(format!("a NATS subject {problem}"))
}

/// Checks what is published to.
pub fn check(subject: &[u8]) -> Result<(), String> {
    let subject = str::from_utf8(subject).or(Err("a NATS subject is UTF-8"))?;
    check_filter(subject)?;
    if subject.split('.').any(|level| level == "*" || level == ">") {
        return Err("`*` and `>` are for subscriptions; to copy levels of the source, write `{source[1]}` or `{source[1:]}`".into());
    }
    // A message to `$JS.API.STREAM.DELETE.ORDERS` would be obeyed.
    match subject.starts_with('$') {
        true => Err(
            "subjects that start with `$` are the server's own; start it with something else"
                .into(),
        ),
        false => Ok(()),
    }
}

/// The subjects that `filter` brings.
pub fn patterns(filter: Option<&str>) -> Vec<Pattern> {
    match filter {
        Some(filter) => Pattern::of_filter(
            &filter
                .strip_suffix('>')
                .map_or(filter.into(), |start| format!("{start}*.#")),
            b'.',
            "*",
        ),
        None => vec![Pattern::any()],
    }
}
