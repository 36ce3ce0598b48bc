//! How a message's address extends a webhook's URL.

use shardbridge_core::ports::Sender;

/// How the address joins the URL's path.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Append {
    #[default]
    Never,
    Segment,
    Levels,
}

impl Append {
    /// Whether this address changes the URL.
    pub fn extends(self, address: &[u8]) -> bool {
        self != Self::Never && !address.is_empty()
    }
}

impl Sender for Append {
    fn orders_by_key(&self) -> bool {
        true
    }

    fn check_address(&self, address: &[u8]) -> Result<(), String> {
        if !self.extends(address) {
            return Ok(());
        }
        // Encoding is no help: servers read `%2E` as a dot, and some `%2F` and `%5C` as a slash.
        let mut levels = address.split(|byte| matches!(byte, b'/' | b'\\'));
        if levels.any(|level| matches!(level, b"." | b"..")) {
            return Err("a level of `.` or `..` would leave the path of the sender's `url`".into());
        }
        if *self == Self::Levels && address.split(|&byte| byte == b'/').any(<[u8]>::is_empty) {
            return Err("it has an empty level, which servers skip; use `append_address: true` for such addresses".into());
        }
        Ok(())
    }
}
