//! The life of a sender's connection. Each address has a `lane`, with a session and a link of its own.

mod lane;
pub(super) mod outcome;

use std::collections::{HashMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use shardbridge_core::ports::{Connector, Link, LinkSetup, Room};
use shardbridge_core::routing::Address;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::connection::{Broker, Connection};
use super::failure::Failure;
use super::hooks::{self, Hooks, Profile};
use crate::edge::{self, Down, Parcel, Sends, Target};
use lane::Lane;

/// What one connection may have unsettled. It also bounds every queue of its lanes.
const SEND_WINDOW: Room = Room {
    messages: 4096,
    bytes: 32 << 20,
};
/// How many links a sender without an address keeps by default.
pub const LINKS_MAX: usize = 256;
/// Left free for the hooks, and for a session whose end is still under way.
const SPARE_SESSIONS: usize = 2;
/// How long lanes get to report what was answered before the peer closed the connection.
const POST_MORTEM: Duration = Duration::from_secs(1);

/// All that the config says of a sender. It opens the sender's link.
pub struct Outlet<P> {
    /// Starts its log lines.
    pub name: String,
    pub broker: Arc<Broker>,
    pub profile: Arc<P>,
    /// Where every message goes. Without it, each goes to its own address.
    pub address: Option<String>,
    pub links_max: usize,
    /// The kind of node to ask for, such as `queue`.
    pub capability: Option<&'static str>,
    /// Whether it is a failure that RabbitMQ has no queue for a message.
    pub is_mandatory: bool,
}

impl<P: Profile> Connector for Outlet<P> {
    fn open(&self, setup: LinkSetup) -> Box<dyn Link> {
        let producer = Producer {
            outlet: Outlet {
                name: self.name.clone(),
                broker: self.broker.for_link(&self.name, &setup),
                profile: self.profile.clone(),
                address: self.address.clone(),
                ..*self
            },
        };
        edge::sender(&self.name, &setup, SEND_WINDOW, producer)
    }
}

struct Producer<P> {
    outlet: Outlet<P>,
}

/// What the lanes of one connection share.
struct Context<'a, P: Profile> {
    producer: &'a Producer<P>,
    connection: &'a Connection,
    hooks: P::Hooks,
    sends: &'a Sends,
}

struct Entrance {
    parcels: UnboundedSender<Parcel>,
    last_use: u64,
}

impl<P: Profile> Target for Producer<P> {
    async fn run(&self, sends: &Sends) -> Result<(), Down> {
        let Outlet {
            name,
            broker,
            profile,
            address,
            ..
        } = &self.outlet;
        let down = |failure| hooks::down(&**profile, broker, address.as_deref(), &failure);
        let connection = Connection::open(broker, name, None).await.map_err(down)?;
        match self.serve(&connection, sends).await {
            Ok(()) => connection.close().await,
            Err(failure) => return Err(down(connection.abandon(failure).await)),
        }
        Ok(())
    }
}

impl<P: Profile> Producer<P> {
    async fn serve(&self, connection: &Connection, sends: &Sends) -> Result<(), Failure> {
        let context = Context {
            producer: self,
            connection,
            hooks: (connection.call(self.outlet.profile.greet(connection))).await?,
            sends,
        };
        tokio::select! {
            biased;
            result = context.dispatch() => result,
            failure = context.hooks.upkeep(connection) => Err(failure),
        }
    }
}

impl<P: Profile> Context<'_, P> {
    /// Hands parcels to their lanes until the router's link closes.
    async fn dispatch(&self) -> Result<(), Failure> {
        let outlet = &self.producer.outlet;
        let sessions_max = self.connection.peer().sessions_max;
        let lanes_max = (sessions_max.saturating_sub(SPARE_SESSIONS)).clamp(1, outlet.links_max);
        let mut entrances = HashMap::<Address, Entrance>::new();
        let mut lanes = FuturesUnordered::new();
        let new_lane = |address: &[u8]| {
            let (parcels, inbox) = unbounded_channel();
            let lane = Lane::new(self, String::from_utf8_lossy(address).into(), inbox);
            let last_use = 0;
            (Entrance { parcels, last_use }, lane.run())
        };
        let fixed = (outlet.address.as_ref()).map(|fixed| Address::from_slice(fixed.as_bytes()));
        if let Some(address) = &fixed {
            let (entrance, lane) = new_lane(address);
            entrances.insert(address.clone(), entrance);
            lanes.push(lane);
        } else {
            self.sends.up();
        }
        let (mut taken, mut waiting, mut uses) = (Vec::new(), VecDeque::<Parcel>::new(), 0);
        let mut ended = pin!(self.connection.ended());
        let failure = loop {
            while let Some(parcel) = waiting.pop_front() {
                let address = fixed.as_ref().unwrap_or(&parcel.address);
                if let Some(entrance) = entrances.get_mut(address) {
                    uses += 1;
                    entrance.last_use = uses;
                    // A lane that has failed ends the connection, and then this comes again.
                    let _ = entrance.parcels.send(parcel);
                } else if lanes.len() < lanes_max {
                    let (entrance, lane) = new_lane(address);
                    entrances.insert(address.clone(), entrance);
                    lanes.push(lane);
                    waiting.push_front(parcel);
                } else {
                    // Nothing moves on until the evicted lane is done, so none can overtake it.
                    if entrances.len() == lanes.len() {
                        let oldest = entrances.values().map(|entrance| entrance.last_use).min();
                        entrances.retain(|_, entrance| Some(entrance.last_use) != oldest);
                    }
                    waiting.push_front(parcel);
                    break;
                }
            }
            tokio::select! {
                biased;
                is_open = self.sends.take(&mut taken) => match is_open {
                    true => waiting.extend(taken.drain(..)),
                    false => return Ok(()),
                },
                Some(result) = lanes.next() => if let Err(failure) = result {
                    break failure;
                },
                failure = &mut ended => break failure,
            }
        };
        if let Failure::Closed(Some(_)) = failure {
            entrances.clear();
            let _ = timeout(POST_MORTEM, lanes.count()).await;
        }
        Err(failure)
    }
}
