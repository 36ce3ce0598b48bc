//! A fuzz target for each parser. `cargo test` runs them on mutated seeds, and `tests/fuzz/run`
//! under libFuzzer, whose crate includes this module: it must use nothing else of the harness.

pub mod amqp091;
mod bridges_file;
mod expression;
mod mqtt;
mod path;
mod segment;
mod selector;
mod shell;
mod socket;
mod template;
#[cfg(test)]
mod tests;

/// A parser, with the properties that it must keep on every input.
pub struct FuzzTarget {
    /// What selects it in `tests/fuzz/run`.
    pub name: &'static str,
    /// Panics if a property is broken. Tells whether the input was valid enough to try them all.
    pub check: fn(&[u8]) -> bool,
    /// Valid inputs, from which mutation starts.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Tokens for mutation to insert, parted by spaces.
    tokens: &'static [u8],
}

impl FuzzTarget {
    /// Tokens for mutation to insert.
    pub fn dictionary(&self) -> Vec<&'static [u8]> {
        self.tokens.split(|byte| *byte == b' ').collect()
    }
}

/// Every target.
pub const TARGETS: [FuzzTarget; 9] = [
    mqtt::TARGET,
    amqp091::TARGET,
    selector::TARGET,
    expression::TARGET,
    path::TARGET,
    template::TARGET,
    bridges_file::TARGET,
    shell::TARGET,
    segment::TARGET,
];

fn owned(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().into()).collect()
}

/// The first lines of `input`, and all the rest as the last. Missing ones are empty.
fn fields<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut fields = input.splitn(N, |byte| *byte == b'\n');
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

/// A message about an input must say something, and be safe to print.
#[track_caller]
fn assert_printable(message: &str) {
    let is_safe = !message.is_empty() && !message.contains(char::is_control);
    assert!(is_safe, "unfit for a terminal: {message:?}");
}
