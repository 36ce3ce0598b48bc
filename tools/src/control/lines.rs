//! Reading an answer as values, for a command that does not pass it on as it is.

use std::io::{self, Write};

use serde::de::DeserializeOwned;

use super::asker::Asker;
use super::{Access, Request};

impl Access<'_> {
    /// Calls `each` with every line of the answer to `request`. Once `is_interrupted`, the work ends early.
    pub fn ask_each<T: DeserializeOwned>(
        self,
        request: &Request,
        is_interrupted: &dyn Fn() -> bool,
        mut each: impl FnMut(T) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut lines = Lines {
            line: Vec::new(),
            each: &mut |line| each(serde_json::from_slice(line)?),
        };
        self.answer(request, &mut Asker::new(&mut lines, is_interrupted))
    }
}

#[cfg(feature = "http")]
impl super::Running {
    /// As [`Access::ask_each`], from within the router's process.
    pub fn ask_each<T: DeserializeOwned>(
        &self,
        request: &Request,
        is_interrupted: &dyn Fn() -> bool,
        mut each: impl FnMut(T),
    ) -> anyhow::Result<()> {
        let mut lines = Lines {
            line: Vec::new(),
            each: &mut |line| Ok(serde_json::from_slice(line).map(&mut each)?),
        };
        self.ask(request, &mut lines, is_interrupted)
    }
}

struct Lines<'a> {
    line: Vec<u8>,
    each: &'a mut dyn FnMut(&[u8]) -> io::Result<()>,
}

impl Write for Lines<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                (self.each)(&self.line)?;
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
