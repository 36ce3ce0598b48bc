//! A command's end of the control socket.

use super::dlq::DlqEdit;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};

use super::Request;
use super::asker::Asker;
use super::wire::{self, Call, Greeting, Reply};
use crate::base::failure::Output;
use crate::base::socket;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// Long work sends signs of life well within this.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection on which the router has said hello.
pub(crate) struct Client {
    stream: BufReader<UnixStream>,
    router_version: u32,
}

impl Client {
    pub(super) fn connect(data_dir: &Path) -> io::Result<Self> {
        let mut stream = BufReader::new(socket::connect(data_dir, GREETING_TIMEOUT)?);
        let Greeting { version } = wire::receive(&mut stream)?;
        stream.get_ref().set_read_timeout(Some(SILENCE_TIMEOUT))?;
        Ok(Self {
            stream,
            router_version: version,
        })
    }

    pub(super) fn ask(mut self, request: &Request, asker: &mut Asker<'_>) -> anyhow::Result<()> {
        let version = wire::VERSION;
        ensure!(
            self.router_version == version,
            wire::version_mismatch(self.router_version, version)
        );
        wire::send(self.stream.get_ref(), &Call { version, request }).map_err(broken_off)?;
        if let Request::Import(attachment)
        | Request::Edit(DlqEdit {
            message: attachment,
            ..
        }) = request
        {
            self.stream
                .get_ref()
                .write_all(&attachment.bytes)
                .map_err(broken_off)?;
        }
        loop {
            if asker.has_interrupted() {
                // The router then winds the work up, and says how far it got.
                let _ = self.stream.get_ref().shutdown(Shutdown::Write);
            }
            match wire::receive(&mut self.stream).map_err(broken_off)? {
                Reply::Data(length) => self.copy(length, asker.out)?,
                Reply::Done => return Ok(()),
                Reply::Failed(cause) => bail!(cause),
            }
        }
    }

    fn copy(&mut self, mut length: u64, out: &mut dyn Write) -> anyhow::Result<()> {
        while length > 0 {
            let available = match self.stream.fill_buf() {
                // A read with a timeout is not restarted after a signal.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map_err(broken_off)?,
            };
            if available.is_empty() {
                return Err(broken_off(io::ErrorKind::UnexpectedEof.into()));
            }
            let taken = length.min(available.len() as u64);
            (out.write_all(&available[..taken as usize])).map_err(Output::from)?;
            self.stream.consume(taken as usize);
            length -= taken;
        }
        Ok(())
    }
}

fn broken_off(error: io::Error) -> anyhow::Error {
    let cause = match error.kind() {
        io::ErrorKind::WouldBlock => format!("silence for {SILENCE_TIMEOUT:?}"),
        _ => error.to_string(),
    };
    anyhow!("the router's answer is incomplete ({cause}); run the command again")
}
