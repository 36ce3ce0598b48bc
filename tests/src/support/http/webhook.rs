//! A server that records requests, and answers as its test says.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::wire::Stream;
use super::{Request, Response};
use crate::support::tls::server_config;
use crate::{Identity, free_port, wait_for};

type Answer = Box<dyn FnMut(&Request) -> Option<Response> + Send>;

/// Answers 200 until told otherwise. Its port, records and answers outlast a [`stop`](Self::stop).
pub struct Webhook {
    port: u16,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    tls: Option<Arc<ServerConfig>>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    answer: Answer,
    is_running: bool,
    /// Every connection so far, until a stop cuts it.
    sockets: Vec<Option<TcpStream>>,
    requests: Vec<Request>,
    accepted: Vec<Request>,
}

impl Webhook {
    /// Starts a server without TLS.
    pub fn start() -> Self {
        Self::create(None)
    }

    /// Starts a server that shows this certificate.
    pub fn with_tls(identity: &Identity) -> Self {
        Self::create(Some(server_config(identity)))
    }

    fn create(tls: Option<Arc<ServerConfig>>) -> Self {
        let state = Mutex::new(State {
            answer: Box::new(|_| Some(Response::new(200))),
            is_running: false,
            sockets: Vec::new(),
            requests: Vec::new(),
            accepted: Vec::new(),
        });
        let shared = Arc::new(Shared {
            tls,
            state,
            changed: Condvar::new(),
        });
        let mut webhook = Self {
            port: free_port(),
            shared,
            acceptor: None,
        };
        webhook.restart();
        webhook
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL, with `path` at the end.
    pub fn url(&self, path: &str) -> String {
        let scheme = if self.shared.tls.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://127.0.0.1:{}{path}", self.port)
    }

    /// Sets the answers. A request that gets `None` is held, and put to the next function that is set.
    pub fn answer_with(&self, answer: impl FnMut(&Request) -> Option<Response> + Send + 'static) {
        self.shared.lock().answer = Box::new(answer);
        self.shared.changed.notify_all();
    }

    /// Answers every request with this status, held ones too.
    pub fn answer(&self, status: u16) {
        self.answer_with(move |_| Some(Response::new(status)));
    }

    /// Holds every request, until other answers are set.
    pub fn hold(&self) {
        self.answer_with(|_| None);
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.lock().requests.clone()
    }

    /// The requests that got a 2xx, in order of their answers.
    pub fn accepted(&self) -> Vec<Request> {
        self.shared.lock().accepted.clone()
    }

    /// Waits for at least `count` [`requests`](Self::requests).
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<Request> {
        wait_for(&format!("{count} requests"), || {
            (self.shared.lock().requests.len() >= count).then_some(())
        });
        self.requests()
    }

    /// Waits for at least `count` [`accepted`](Self::accepted) requests.
    #[track_caller]
    pub fn wait_for_accepted(&self, count: usize) -> Vec<Request> {
        wait_for(&format!("{count} accepted requests"), || {
            (self.shared.lock().accepted.len() >= count).then_some(())
        });
        self.accepted()
    }

    /// How many connections it has had.
    pub fn connections(&self) -> usize {
        self.shared.lock().sockets.len()
    }

    /// Closes the port and every connection. Held requests get no answer.
    pub fn stop(&mut self) {
        let Some(acceptor) = self.acceptor.take() else {
            return;
        };
        let mut state = self.shared.lock();
        state.is_running = false;
        for socket in state.sockets.iter_mut().filter_map(Option::take) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        drop(state);
        self.shared.changed.notify_all();
        // Wakes the acceptor.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        let _ = acceptor.join();
    }

    /// Stops if it runs, and listens again on the same port.
    pub fn restart(&mut self) {
        self.stop();
        // A child process that another test is starting holds the old socket for a moment.
        let listener = wait_for("the webhook's port", || {
            TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).ok()
        });
        self.shared.lock().is_running = true;
        let shared = self.shared.clone();
        self.acceptor = Some(thread::spawn(move || shared.accept(&listener)));
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming().flatten() {
            let mut state = self.lock();
            if !state.is_running {
                return;
            }
            let (shared, connection) = (self.clone(), state.sockets.len());
            state.sockets.push(socket.try_clone().ok());
            thread::spawn(move || {
                let _ = shared.serve(socket, connection);
                shared.lock().sockets[connection] = None;
            });
        }
    }

    fn serve(&self, socket: TcpStream, connection: usize) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut stream = BufReader::<Box<dyn Stream>>::new(match &self.tls {
            None => Box::new(socket),
            Some(config) => Box::new(StreamOwned::new(
                ServerConnection::new(config.clone()).map_err(io::Error::other)?,
                socket,
            )),
        });
        while let Some(response) = self.decide(Request::read(&mut stream)?, connection) {
            if response.status == Response::HANG_UP.status {
                break;
            }
            stream.get_mut().write_all(&response.to_bytes())?;
            stream.get_mut().flush()?;
        }
        Ok(())
    }

    /// `None` if the connection is cut first.
    fn decide(&self, request: Request, connection: usize) -> Option<Response> {
        let mut state = self.lock();
        state.requests.push(request.clone());
        loop {
            state.sockets[connection].as_ref()?;
            if let Some(response) = (state.answer)(&request) {
                if (200..300).contains(&response.status) {
                    state.accepted.push(request);
                }
                return Some(response);
            }
            state = self.changed.wait(state).ok()?;
        }
    }
}
