//! The listener, and what a test can do with the namespace behind it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime};

use fe2o3_amqp::types::messaging::Properties;

use super::connection::Connection;
use super::entity::{Kind, MessageState, Options, Store, Stored};
use super::message::{self, Sent};
use super::namespace::{Counts, Namespace, Operation, SERVER_BUSY};
use super::tokens::{self, HOST, KEY, KEY_NAME, Key, Rights};
use crate::support::amqp10::{self, Message};
use crate::{free_port, wait_for};

/// How often a quiet connection looks for new messages and for what has expired.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Shared {
    namespace: Mutex<Namespace>,
    is_stopped: AtomicBool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Namespace> {
        (self.namespace.lock()).unwrap_or_else(PoisonError::into_inner)
    }
}

/// A namespace on a loopback port, without TLS. Dropping it fails the test if a client broke the protocol.
///
/// A [`Proxy`](crate::Proxy) before it stands in for an outage.
pub struct ServiceBus {
    port: u16,
    shared: Arc<Shared>,
}

impl ServiceBus {
    /// Starts one with no entities, and with [`KEY`] under [`KEY_NAME`].
    pub fn start() -> Self {
        let bus = Self {
            port: free_port(),
            shared: Arc::default(),
        };
        bus.set_key(KEY_NAME, KEY, "", Rights::Manage);
        bus.set_idle_timeout(Duration::from_secs(600));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, bus.port)).expect("a free port");
        let shared = Arc::clone(&bus.shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.is_stopped.load(Ordering::Relaxed) {
                    return;
                }
                let shared = Arc::clone(&shared);
                thread::spawn(move || serve(stream, &shared));
            }
        });
        bus
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A connection string that may do everything.
    pub fn connection_string(&self) -> String {
        Self::connection_string_for(self.port, KEY_NAME, KEY)
    }

    /// A connection string with another port, such as a proxy's, or another key.
    pub fn connection_string_for(port: u16, key_name: &str, key: &str) -> String {
        format!(
            "Endpoint=sb://{HOST}:{port}/;SharedAccessKeyName={key_name};SharedAccessKey={key};\
             UseDevelopmentEmulator=true"
        )
    }

    /// A connection string with no key, but a signature for the entity at `path`. An empty path is the namespace.
    pub fn signed_connection_string(&self, path: &str, expires: SystemTime) -> String {
        let endpoint = format!("sb://{HOST}:{}/", self.port);
        let token = tokens::sign(&format!("{endpoint}{path}"), KEY_NAME, KEY, expires);
        format!("Endpoint={endpoint};SharedAccessSignature={token};UseDevelopmentEmulator=true")
    }

    /// Adds or replaces a key for the entity at `path`. An empty path is the namespace.
    pub fn set_key(&self, name: &str, key: &str, path: &str, rights: Rights) {
        let key = Key {
            secret: key.into(),
            scope: path.to_lowercase(),
            rights,
        };
        self.shared.lock().keys.insert(name.into(), key);
    }

    /// Accepts this token of Entra ID for everything, for `lifetime` from now.
    pub fn trust_token(&self, token: &str, lifetime: Duration) {
        let expires_ms = tokens::now_ms() + lifetime.as_millis() as i64;
        self.shared
            .lock()
            .entra_tokens
            .insert(token.into(), expires_ms);
    }

    /// Creates a queue with the default options.
    pub fn queue(&self, name: &str) -> Entity {
        self.queue_with(name, Options::default())
    }

    /// Creates a queue.
    pub fn queue_with(&self, name: &str, options: Options) -> Entity {
        Entity::create(&self.shared, name, Kind::Queue, options)
    }

    /// Creates a topic. Its own messages are a record of all that was sent to it.
    pub fn topic(&self, name: &str) -> Entity {
        Entity::create(&self.shared, name, Kind::Topic, Options::default())
    }

    /// Rejects the next `count` sends as `com.microsoft:server-busy`.
    pub fn throttle(&self, count: usize) {
        self.fail_next(Operation::Send, count, SERVER_BUSY);
    }

    /// Fails the next `count` of an operation with an error condition. Replaces what was said before.
    pub fn fail_next(&self, operation: Operation, count: usize, condition: &str) {
        (self.shared.lock().script).insert(operation, (count, condition.into()));
    }

    /// Sets how long a link may go without a transfer before it is detached. It is ten minutes at first.
    pub fn set_idle_timeout(&self, timeout: Duration) {
        self.shared.lock().idle_timeout = timeout;
    }

    /// Detaches every link but those of `$cbs` now, as if it were idle.
    pub fn detach_links(&self) {
        self.shared.lock().link_epoch += 1;
    }

    /// Ends every token that has been put now, whatever its expiry, and so detaches the links that relied on it.
    pub fn expire_tokens(&self) {
        self.shared.lock().token_epoch += 1;
    }

    /// What has happened so far.
    pub fn counts(&self) -> Counts {
        self.shared.lock().counts
    }
}

impl Drop for ServiceBus {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        let violations = self.shared.lock().violations.join("\n");
        if thread::panicking() {
            eprintln!("--- Service Bus: {:?} ---\n{violations}", self.counts());
        } else {
            assert!(violations.is_empty(), "a client broke AMQP: {violations}");
        }
    }
}

fn serve(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    shared.lock().counts.connections += 1;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TICK))?;
    let (mut connection, mut buffer) = (Connection::new(), vec![0; 64 * 1024]);
    while !connection.is_closed() && !shared.is_stopped.load(Ordering::Relaxed) {
        let length = match stream.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => length,
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                0
            }
            Err(error) => return Err(error),
        };
        connection.advance(&buffer[..length], &mut shared.lock());
        stream.write_all(&std::mem::take(&mut connection.output))?;
    }
    Ok(())
}

/// A queue, topic or subscription, seen from inside the service.
#[derive(Clone)]
pub struct Entity {
    path: String,
    shared: Arc<Shared>,
}

impl Entity {
    fn create(shared: &Arc<Shared>, path: &str, kind: Kind, options: Options) -> Self {
        let store = Store {
            kind,
            options,
            messages: Vec::new(),
            session_locks: Default::default(),
        };
        let path = path.to_lowercase();
        let earlier = shared.lock().stores.insert(path.clone(), store);
        assert!(earlier.is_none(), "{path} exists");
        Self {
            path,
            shared: Arc::clone(shared),
        }
    }

    /// Creates a subscription of this topic, which gets all later messages.
    pub fn subscription(&self, name: &str, options: Options) -> Self {
        let path = format!("{}/Subscriptions/{name}", self.path);
        Self::create(&self.shared, &path, Kind::Subscription, options)
    }

    /// Adds a message as a sender would.
    #[track_caller]
    pub fn put(&self, message: &Message) {
        let sent = Sent::parse(&message::encode(message)).expect("a well-formed message");
        let result = self.shared.lock().enqueue(&self.path, &[sent]);
        result.expect("the entity accepts the message");
    }

    /// Adds a message that is only a payload.
    pub fn put_data(&self, payload: impl Into<Vec<u8>>) {
        self.put(&amqp10::data(payload));
    }

    /// Adds a payload to a session.
    pub fn put_in_session(&self, session_id: &str, payload: impl Into<Vec<u8>>) {
        self.put(&Message {
            properties: Some(
                Properties::builder()
                    .group_id(session_id.to_owned())
                    .build(),
            ),
            ..amqp10::data(payload)
        });
    }

    /// Every message that it has ever accepted, in order.
    pub fn messages(&self) -> Vec<Stored> {
        self.with(|store| store.messages.clone())
    }

    /// Waits until it has accepted `count` messages, and returns all.
    #[track_caller]
    pub fn wait_for_messages(&self, count: usize) -> Vec<Stored> {
        wait_for(&format!("{count} messages in {}", self.path), || {
            self.with(|store| (store.messages.len() >= count).then(|| store.messages.clone()))
        })
    }

    /// How many messages are at a stage.
    pub fn count(&self, stage: MessageState) -> usize {
        let is_there = |stored: &&Stored| stored.stage == stage;
        self.with(|store| store.messages.iter().filter(is_there).count())
    }

    /// How often each message has been delivered.
    pub fn deliveries(&self) -> Vec<u32> {
        self.with(|store| store.messages.iter().map(|each| each.deliveries).collect())
    }

    /// Ends every lock now, as an update of the service may.
    pub fn lose_locks(&self) {
        self.with(Store::lose_locks);
    }

    fn with<T>(&self, action: impl FnOnce(&mut Store) -> T) -> T {
        action(self.shared.lock().store(&self.path).expect("it exists"))
    }
}
